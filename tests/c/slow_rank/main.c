/* Usage: slow_rank COUNT. Rank 0 sends that many integers, one by one, to a rank that is slower. */
#include <stdio.h>
#include <stdlib.h>

/* Open MPI's binary interface, as far as it is used, since its headers need a Fortran compiler. */
extern struct handle ompi_mpi_comm_world, ompi_mpi_int;
#define WORLD (&ompi_mpi_comm_world)
#define INT (&ompi_mpi_int)
int MPI_Init(int *, char ***);
int MPI_Finalize(void);
int MPI_Abort(struct handle *, int);
int MPI_Comm_rank(struct handle *, int *);
int MPI_Send(const void *, int, struct handle *, int, int, struct handle *);
int MPI_Recv(void *, int, struct handle *, int, int, struct handle *, void *);
int MPI_Iprobe(int, int, struct handle *, int *, void *);

enum { NUMBERS, UNUSED };

static void receive(int wanted)
{
	int found;

	/* Looking for another tag takes the sender's messages off the network, as unexpected ones. */
	for (int i = 0; i < 4; i++)
		MPI_Iprobe(0, UNUSED, WORLD, &found, NULL);
	MPI_Recv(&found, 1, INT, 0, NUMBERS, WORLD, NULL);
	if (found != wanted) {
		fprintf(stderr, "%d came in place of %d\n", found, wanted);
		MPI_Abort(WORLD, 1);
	}
}

int main(int argc, char **argv)
{
	int rank, count = atoi(argv[1]);

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	for (int i = 0; i < count; i++) {
		if (rank)
			receive(i);
		else
			MPI_Send(&i, 1, INT, 1, NUMBERS, WORLD);
	}
	if (rank)
		printf("%d arrived in order\n", count);
	return MPI_Finalize();
}

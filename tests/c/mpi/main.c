/* An MPI program that checks point-to-point calls, probes, collectives and one-sided calls. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define MOST 100000
#define LAPS 200

/* In ints: empty, injected, eager, segmented and by rendezvous. */
static const int counts[] = { 0, 2, 1000, 20000, MOST };
#define EACH_COUNT(count) \
	for (int index_ = 0, count; index_ < 5 && (count = counts[index_], 1); index_++)

static int rank, ranks, left, right;
static int out[4 * MOST], in[4 * MOST];

static void check(int condition, const char *text, int line)
{
	if (condition)
		return;
	fprintf(stderr, "rank %d, line %d: %s\n", rank, line, text);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void fill(int *values, int count, int seed)
{
	for (int i = 0; i < count; i++)
		values[i] = seed * 1009 + i;
}

static int holds(const int *values, int count, int seed)
{
	for (int i = 0; i < count; i++)
		if (values[i] != seed * 1009 + i)
			return 0;
	return 1;
}

static void point_to_point(void)
{
	MPI_Request requests[2];
	MPI_Status statuses[2];
	int cancelled;

	EACH_COUNT(count) {
		fill(out, count, rank);
		MPI_Sendrecv(out, count, MPI_INT, right, 1, in, count, MPI_INT, left, 1, MPI_COMM_WORLD,
			     MPI_STATUS_IGNORE);
		CHECK(holds(in, count, left));
		MPI_Issend(out, count, MPI_INT, left, 2, MPI_COMM_WORLD, &requests[0]);
		MPI_Irecv(in, MOST, MPI_INT, MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, &requests[1]);
		MPI_Waitall(2, requests, statuses);
		CHECK(statuses[1].MPI_SOURCE == right && holds(in, count, right));
	}
	MPI_Irecv(in, 1, MPI_INT, left, 3, MPI_COMM_WORLD, &requests[0]);
	MPI_Cancel(&requests[0]);
	MPI_Wait(&requests[0], &statuses[0]);
	MPI_Test_cancelled(&statuses[0], &cancelled);
	CHECK(cancelled);
}

static void probes(void)
{
	MPI_Request sent;
	MPI_Message message;
	MPI_Status status;
	int found;

	EACH_COUNT(count) {
		fill(out, count, rank);
		MPI_Isend(out, count, MPI_INT, right, 4, MPI_COMM_WORLD, &sent);
		MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
		MPI_Get_count(&status, MPI_INT, &found);
		CHECK(found == count && status.MPI_SOURCE == left && status.MPI_TAG == 4);
		MPI_Mprobe(left, 4, MPI_COMM_WORLD, &message, &status);
		MPI_Iprobe(left, 5, MPI_COMM_WORLD, &found, &status);
		CHECK(!found);
		MPI_Mrecv(in, count, MPI_INT, &message, &status);
		CHECK(holds(in, count, left));
		MPI_Wait(&sent, MPI_STATUS_IGNORE);
	}
}

static void collectives(void)
{
	EACH_COUNT(count) {
		fill(in, count, rank);
		MPI_Bcast(in, count, MPI_INT, 1, MPI_COMM_WORLD);
		CHECK(holds(in, count, 1));
		fill(out, count, rank);
		MPI_Allreduce(out, in, count, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
		CHECK(holds(in, count, ranks - 1));
		for (int to = 0; to < ranks; to++)
			fill(out + to * count, count, rank * ranks + to);
		MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
		for (int from = 0; from < ranks; from++)
			CHECK(holds(in + from * count, count, from * ranks + rank));
	}
}

static void put_and_get(MPI_Win window, int *exposed)
{
	EACH_COUNT(count) {
		fill(out, count, rank + count);
		MPI_Win_fence(0, window);
		MPI_Put(out, count, MPI_INT, right, 0, count, MPI_INT, window);
		MPI_Win_fence(0, window);
		CHECK(holds(exposed, count, left + count));
		MPI_Get(in, count, MPI_INT, right, 0, count, MPI_INT, window);
		MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
		CHECK(holds(in, count, rank + count));
	}
}

/* All ranks add to one number and race for another, both on rank 0. */
static void update(MPI_Win window, int *exposed)
{
	int one = 1, unclaimed = -1, before, won, winners;

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
	exposed[0] = 0;
	exposed[1] = unclaimed;
	MPI_Win_unlock(rank, window);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < 10; i++) {
		MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
		MPI_Fetch_and_op(&one, &before, MPI_INT, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		CHECK(before > 2 * i);
	}
	MPI_Compare_and_swap(&rank, &unclaimed, &before, MPI_INT, 0, 1, window);
	MPI_Win_flush(0, window);
	won = before == unclaimed;
	MPI_Allreduce(&won, &winners, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	MPI_Fetch_and_op(NULL, &before, MPI_INT, 0, 0, MPI_NO_OP, window);
	MPI_Win_unlock_all(window);
	CHECK(winners == 1 && before == 20 * ranks);
}

static void one_sided(void)
{
	static int exposed[MOST];
	MPI_Win window;

	MPI_Win_create(exposed, sizeof(exposed), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	put_and_get(window, exposed);
	update(window, exposed);
	MPI_Win_free(&window);
}

/* Every hop needs another rank to run, which is slow if ranks that wait keep their cores. */
static double microseconds_per_hop(void)
{
	double start = MPI_Wtime();
	int hops = 0;

	for (int lap = 0; lap < LAPS; lap++) {
		if (rank)
			MPI_Recv(&hops, 1, MPI_INT, left, 6, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		CHECK(hops++ == lap * ranks + rank);
		MPI_Send(&hops, 1, MPI_INT, right, 6, MPI_COMM_WORLD);
		if (!rank)
			MPI_Recv(&hops, 1, MPI_INT, left, 6, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
	return (MPI_Wtime() - start) * 1e6 / (LAPS * ranks);
}

int main(int argc, char **argv)
{
	void (*parts[])(void) = { point_to_point, probes, collectives, one_sided };
	double hop;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	CHECK(ranks >= 2 && ranks <= 4);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	for (int i = 0; i < 4; i++) {
		parts[i]();
		MPI_Barrier(MPI_COMM_WORLD);
	}
	hop = microseconds_per_hop();
	MPI_Finalize();
	if (!rank)
		printf("%d ranks passed; a hop round the ring took %.1f us\n", ranks, hop);
	return 0;
}

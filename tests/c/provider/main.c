/* Usage: provider HOST [TEXT]. Runs the tests, or those with TEXT in their name. */
#include "test.h"

/* A hang guard for one test. */
#define SECONDS 300

const char *host;
bool on_verbs;

static struct {
	const char *name;
	void (*run)(void);
} tests[128];
static size_t count;

void add_test(const char *name, void (*test)(void))
{
	CHECK(count < LEN(tests));
	tests[count].name = name;
	tests[count++].run = test;
}

void equal(long long found, long long wanted, const char *what, const char *file, int line)
{
	if (found == wanted)
		return;
	fprintf(stderr, "%s:%d: %s is %lld (%#llx), not %lld (%#llx)\n", file, line, what, found,
		found, wanted, wanted);
	_exit(1);
}

int main(int argc, char **argv)
{
	const char *transport = getenv("FI_RXMRS_TRANSPORT");
	size_t passed = 0;

	CHECK(argc == 2 || argc == 3);
	host = argv[1];
	on_verbs = transport && !strcmp(transport, "verbs");
	for (size_t i = 0; i < count; i++) {
		if (argc == 3 && !strstr(tests[i].name, argv[2]))
			continue;
		fprintf(stderr, "%s\n", tests[i].name);
		alarm(SECONDS);
		tests[i].run();
		close_nodes();
		passed++;
	}
	printf("%zu tests passed on libfabric %u.%u\n", passed, FI_MAJOR(fi_version()),
	       FI_MINOR(fi_version()));
	return !passed;
}

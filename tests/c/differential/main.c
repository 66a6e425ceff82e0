/* Prints a line for each probe that only tcp;ofi_rxm accepts ("refused"), that rxmrs refuses
 * without a word in its log ("silent"), or that rxmrs dies of ("crashed"). */
#include "differential.h"

#include <stdarg.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOST_PROBES 2048
/* Hang guards. Giving up early on libfabric's provider only leaves a probe without a verdict. */
#define OUR_SECONDS 120
#define THEIR_SECONDS 5
#define BRIEF_PATIENCE 100

enum verdict { CRASHED, ACCEPTED, REFUSED, SILENT };

struct outcome {
	enum verdict verdict;
	char description[400];
};

static const struct family *families[] = { &single_hints, &mixed_hints, &objects, &transfers,
					   &orders };

/* Shared with the processes that run the probes, since libfabric's provider dies of some. */
static struct {
	size_t next;
	struct outcome theirs[MOST_PROBES], ours[LEN(families)][MOST_PROBES];
} *record;

static struct outcome *current;
const char *provider;
int patience;

void describe(const char *format, ...)
{
	size_t used = strlen(current->description);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(current->description + used, sizeof(current->description) - used, format,
		  arguments);
	va_end(arguments);
}

bool was_accepted(const struct family *family, size_t number)
{
	size_t index = 0;

	while (families[index] != family)
		index++;
	return record->ours[index][number].verdict == ACCEPTED;
}

size_t pick(size_t choices)
{
	return random() % choices;
}

static off_t logged(void)
{
	return lseek(STDERR_FILENO, 0, SEEK_CUR);
}

static void run_probes(const struct family *family, struct outcome *outcomes)
{
	bool ours = outcomes != record->theirs;

	dup2(memfd_create("log", 0), STDERR_FILENO);
	while (record->next < family->count()) {
		size_t number = record->next++;
		bool must_work = ours && record->theirs[number].verdict == ACCEPTED;
		off_t before = logged();
		int status;

		current = &outcomes[number];
		patience = must_work ? OUR_SECONDS * 500 : BRIEF_PATIENCE;
		alarm(ours ? OUR_SECONDS : THEIR_SECONDS);
		srandom(number + 1);
		status = family->probe(number);
		if (status >= 0) {
			current->verdict = status == ANSWERED_NO ? REFUSED : ACCEPTED;
			continue;
		}
		current->verdict = logged() > before || status == -FI_ETIMEDOUT ? REFUSED : SILENT;
		describe(" (%s)", fi_strerror(-status));
		if (family->is_fragile)
			return;
	}
}

static void run(const char *name, const struct family *family, struct outcome *outcomes)
{
	provider = name;
	memset(outcomes, 0, sizeof(record->theirs));
	for (record->next = 0; record->next < family->count(); wait(NULL)) {
		pid_t child = fork();

		if (child < 0)
			abort();
		if (!child) {
			run_probes(family, outcomes);
			_exit(0);
		}
	}
}

static void report(const struct family *family, const struct outcome *ours)
{
	size_t compared = 0;

	for (size_t i = 0; i < family->count(); i++) {
		bool must_work = record->theirs[i].verdict == ACCEPTED;

		compared += must_work;
		if (ours[i].verdict == CRASHED)
			printf("crashed: %s\n", ours[i].description);
		if (ours[i].verdict == SILENT)
			printf("silent: %s\n", ours[i].description);
		if (ours[i].verdict >= REFUSED && must_work)
			printf("refused: %s\n", ours[i].description);
	}
	printf("compared: %zu of %zu %s\n", compared, family->count(), family->name);
	fflush(stdout);
}

int main(void)
{
	struct fi_info *providers;

	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	setenv("FI_LOG_LEVEL", "warn", 1);
	setenv("FI_LOG_PROV", "rxmrs", 1);
	/* Filling its default queues would be most of this program's work. */
	setenv("FI_OFI_RXM_MSG_RX_SIZE", "4", 1);
	setenv("FI_OFI_RXM_BUFFER_SIZE", "1024", 1);
	record = mmap(NULL, sizeof(*record), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	/* This loads the providers, once for all the processes. */
	if (record == MAP_FAILED || fi_getinfo(fi_version(), NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &providers))
		return 1;
	for (size_t i = 0; i < LEN(families); i++) {
		if (families[i]->count() > MOST_PROBES)
			return 1;
		run("tcp;ofi_rxm", families[i], record->theirs);
		run("rxmrs", families[i], record->ours[i]);
		report(families[i], record->ours[i]);
	}
	return 0;
}

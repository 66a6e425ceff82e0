/*
 * What each driver does differently, as read in rdma-core and in Linux 6.1 and 6.12. Limits that come
 * from firmware are guesses on the low side, and no queue is longer than Soft-RoCE's.
 */
#include "cards.h"

static const struct profile profiles[] = {
	{
		.name = "mlx5", .vendor = 0x2c9, .max_message = 1u << 30, .max_inline = 316,
		.max_pieces = 30, .max_reads = 16, .max_completions = 32767,
		.shared_queues = true, .resizes = true, .xrc = true,
		.claims_windows = true, .binds_windows = true, .pins_queues = true,
	},
	{
		/* As in rdma-core 44. */
		.name = "bnxt_re", .vendor = 0x14e4, .max_message = 1u << 31, .max_inline = 96,
		.max_pieces = 6, .max_reads = 126, .max_completions = 32767,
		.shared_queues = true, .claims_windows = true, .forgets_errno = true,
	},
	{
		/* An E810 in its RoCE mode. */
		.name = "irdma", .vendor = 0x8086, .max_message = 1u << 30, .max_inline = 101,
		.max_pieces = 13, .max_reads = 127, .max_completions = 32767,
		.resizes = true, .reads_empty_lists = true,
	},
	{
		/* As in Linux 6.12, which states no vendor and no longest message. */
		.name = "mana", .max_pieces = 15, .max_reads = 16, .max_completions = 1024,
		.ignores_inline = true, .refuses_when_broken = true,
	},
	{
		.name = "erdma", .vendor = 0x1ded, .max_message = -1u, .max_inline = 96,
		.max_pieces = 6, .max_reads = 128, .max_completions = 32767,
		.iwarp = true, .reads_empty_lists = true, .refuses_when_broken = true,
		.listens_on_tcp = true,
	},
	{
		.name = "cxgb4", .vendor = 0x1425, .max_message = -1u, .max_inline = 280,
		.max_pieces = 17, .max_reads = 32, .max_completions = 32767,
		.iwarp = true, .shared_queues = true, .refuses_when_broken = true,
		.lacks_send_with_immediate = true,
	},
};

static const struct profile *chosen;

/* Devices that are opened from now on imitate this driver, and not the one in RXM_CARD. */
EXPORT void cards_imitate(const char *name)
{
	for (size_t at = 0; at < sizeof(profiles) / sizeof(*profiles); at++) {
		if (!strcmp(profiles[at].name, name)) {
			chosen = &profiles[at];
			return;
		}
	}
	violation("there is no profile named %s", name);
}

const struct profile *chosen_profile(void)
{
	if (!chosen)
		cards_imitate(getenv("RXM_CARD") ?: "mlx5");
	return chosen;
}

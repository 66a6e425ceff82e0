/* Memory that peers may reach. It lives as long as the process. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "peer.h"

static struct grant {
	struct grant *next;
	uint64_t id;
	uint8_t *bytes;
	size_t len;
} *grants;

void grant(const char *command)
{
	struct grant *new = malloc(sizeof(*new));
	uint64_t access = FI_REMOTE_READ | (has(command, "read_only") ? 0 : FI_REMOTE_WRITE);
	bool by_address = fabric.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
	struct fid_mr *mr;

	*new = (struct grant){ .next = grants, .id = number(command, "id") };
	grants = new;
	if (has(command, "bytes")) {
		new->len = hex_bytes(command, "bytes", &new->bytes);
	} else {
		new->len = number(command, "len");
		new->bytes = malloc(new->len);
		fill(new->bytes, new->len, number(command, "seed"));
	}
	MUST(fi_mr_reg(fabric.domain, new->bytes, new->len, access, 0, new->id, 0, &mr, NULL));
	printf("done id=%" PRIu64 " address=%" PRIuPTR " key=%" PRIu64 "\n", new->id,
	       by_address ? (uintptr_t)new->bytes : 0, fi_mr_key(mr));
}

void inspect(const char *command)
{
	struct grant *found = grants;

	while (found && found->id != number(command, "grant"))
		found = found->next;
	if (!found)
		die("no such grant: %s", command);
	printf("done id=%" PRIu64 " digest=%" PRIu64, number(command, "id"),
	       digest(found->bytes, found->len));
	if (has(command, "show"))
		print_hex("bytes", found->bytes, found->len);
	putchar('\n');
}

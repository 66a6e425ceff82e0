/* A test peer on libfabric's public API. Its commands are described in tests/src/peer.rs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#define MAX_PARTS 4

/* command.c: a line of the form "verb name=value name=value". */
bool is_verb(const char *command, const char *verb);
bool has(const char *command, const char *name);
const char *text(const char *command, const char *name);
uint64_t number(const char *command, const char *name);
uint64_t number_or(const char *command, const char *name, uint64_t otherwise);
size_t numbers(const char *command, const char *name, size_t values[MAX_PARTS]);
size_t hex_bytes(const char *command, const char *name, uint8_t **bytes);
void print_hex(const char *name, const uint8_t *bytes, size_t len);
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* pattern.c: the same bytes and digest as tests/src/pattern.rs. */
void fill(uint8_t *bytes, size_t len, uint64_t seed);
uint64_t digest(const uint8_t *bytes, size_t len);

/* fabric.c */
struct fabric {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
};
extern struct fabric fabric;

void must(ssize_t status, const char *call);
#define MUST(call) must(call, #call)
void open_fabric(const char *provider, const char *host, const char *port);
void insert_peer(const char *command);

/* operation.c */
void submit(char *command);
bool post_waiting(void);
bool report_completions(void);

/* crowd.c */
void crowd(const char *command);
void rush(const char *command);

/* grant.c */
void grant(const char *command);
void inspect(const char *command);

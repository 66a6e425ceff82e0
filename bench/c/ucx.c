/* A contestant on UCX's tag API. TRANSPORT is a value for UCX_TLS. */
#include "messaging.h"

#include <ucp/api/ucp.h>

#define TRY(call)                                                     \
	do {                                                          \
		ucs_status_t outcome = (call);                        \
		if (outcome != UCS_OK)                                \
			FAIL("%s: %s", #call, ucs_status_string(outcome)); \
	} while (0)

static ucp_worker_h worker;
static ucp_ep_h ep;

static size_t open_endpoint(const char *transport, const char *host, void *address)
{
	ucp_params_t features = { .field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG };
	ucp_worker_params_t threads = {
		.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE, .thread_mode = UCS_THREAD_MODE_SINGLE
	};
	ucp_config_t *config;
	ucp_context_h context;
	ucp_address_t *name;
	size_t len;

	(void)host;
	TRY(ucp_config_read(NULL, NULL, &config));
	TRY(ucp_config_modify(config, "TLS", transport));
	if (!strcmp(transport, "tcp"))
		TRY(ucp_config_modify(config, "NET_DEVICES", "lo"));
	TRY(ucp_init(&features, config, &context));
	TRY(ucp_worker_create(context, &threads, &worker));
	TRY(ucp_worker_get_address(worker, &name, &len));
	if (len > MAX_ADDRESS)
		FAIL("the worker's address has %zu bytes", len);
	memcpy(address, name, len);
	return len;
}

static void meet(const void *address)
{
	ucp_ep_params_t params = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address };
	TRY(ucp_ep_create(worker, &params, &ep));
}

/* UCX registers and caches by itself. */
static void *register_memory(void *bytes, size_t len)
{
	(void)bytes, (void)len;
	return NULL;
}

static void sent(void *request, ucs_status_t status, void *operation)
{
	TRY(status);
	((struct operation *)operation)->done = true;
	ucp_request_free(request);
}

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
		     void *operation)
{
	(void)info;
	sent(request, status, operation);
}

/* An operation that is over at once gets no request and no callback. */
static inline void started(struct operation *operation, ucs_status_ptr_t request)
{
	if (UCS_PTR_IS_ERR(request))
		TRY(UCS_PTR_STATUS(request));
	if (!request)
		operation->done = true;
}

static inline void post_receive(struct operation *op, uint64_t tag)
{
	ucp_request_param_t param;
	param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
	param.cb.recv = received;
	param.user_data = op;
	started(op, ucp_tag_recv_nbx(worker, op->bytes, op->len, tag, UINT64_MAX, &param));
}

static inline void post_send(struct operation *op, uint64_t tag)
{
	ucp_request_param_t param;
	param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
	param.cb.send = sent;
	param.user_data = op;
	started(op, ucp_tag_send_nbx(ep, op->bytes, op->len, tag, &param));
}

/* UCX has no inject; a small send is usually over at once, which comes to the same. */
static inline void inject(uint64_t tag, const void *bytes, size_t len)
{
	static struct operation send;
	send.bytes = (char *)bytes;
	send.len = len;
	post_send(&send, tag);
	await(&send);
}

static inline void progress(void)
{
	ucp_worker_progress(worker);
}

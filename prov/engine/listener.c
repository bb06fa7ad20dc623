/* SPDX-License-Identifier: BSD-2-Clause */
/* Claims an address on both transports, and screens the calls that come to it. */
#include "state.h"
#include "weft/log.h"

#define FIRST_FREE_PORT 32768
#define FREE_PORT_COUNT 28000
#define BIND_ATTEMPTS 256

unsigned weft_transports_for(const struct weft_port *port, const struct weft_settings *settings)
{
	return (unsigned)settings->transports & (*port->device ? WEFT_SHM | WEFT_VERBS : WEFT_SHM);
}

void weft_listener_close(struct weft_listener *listener)
{
	if (listener->shm)
		weft_shm_unbind(listener->shm);
	if (listener->verbs)
		weft_verbs_unbind(listener->verbs);
	*listener = (struct weft_listener){0};
}

static int bind_once(struct weft_listener *listener, unsigned transports, enum weft_service service,
		     struct weft_address *address)
{
	int status = 0;

	if (transports & WEFT_VERBS)
		status = weft_verbs_bind(service, address, &listener->verbs);
	else if (!address->port)
		address->port =
			(uint16_t)(FIRST_FREE_PORT + weft_unique_number() % FREE_PORT_COUNT);
	if (!status && transports & WEFT_SHM)
		status = weft_shm_bind(service, address, &listener->shm);
	if (status)
		weft_listener_close(listener);
	return status;
}

int weft_listener_bind(struct weft_listener *listener, unsigned transports,
		       enum weft_service service, struct weft_address *address)
{
	struct weft_address attempt = *address;
	int status = bind_once(listener, transports, service, &attempt);

	for (int i = 1; status == -FI_EADDRINUSE && !address->port && i < BIND_ATTEMPTS; i++) {
		attempt = *address;
		status = bind_once(listener, transports, service, &attempt);
	}
	if (status)
		weft_warn(FI_LOG_EP_CTRL, "cannot bind %s: %s", weft_address_text(address).text,
			  fi_strerror(-status));
	else
		*address = attempt;
	return status;
}

/* Shared memory first: a local caller that finds nobody there goes on to verbs. */
int weft_listener_start(struct weft_listener *listener, struct weft_poller *poller, void *owner)
{
	int status = listener->shm ? weft_shm_listen(listener->shm, poller, owner) : 0;

	return status || !listener->verbs ? status
					  : weft_verbs_listen(listener->verbs, poller, owner);
}

bool weft_listener_serve(struct weft_watch *watch, struct weft_link_event *event)
{
	if (watch->kind == WEFT_WATCH_VERBS_LISTENER)
		return weft_verbs_serve_listener(watch, event);
	return weft_shm_serve_listener(watch, event);
}

static void refuse(struct weft_call *call, const struct weft_hello *hello)
{
	struct weft_greeting answer;

	weft_wire_encode_hello(hello, &answer);
	if (call->transport == WEFT_SHM)
		weft_shm_reject(call, &answer);
	else
		weft_verbs_reject(call, &answer);
}

void weft_call_refuse(struct weft_call *call, enum weft_verdict verdict)
{
	refuse(call, &(struct weft_hello){.verdict = verdict});
}

void weft_hello_set_data(struct weft_hello *hello, const void *data, size_t length)
{
	memset(hello->data, 0, sizeof(hello->data));
	hello->data_length = data ? (uint8_t)weft_min(length, sizeof(hello->data)) : 0;
	weft_copy(hello->data, data, hello->data_length);
}

void weft_reject(struct weft_call *call, const void *data, size_t length)
{
	struct weft_hello hello = {.verdict = WEFT_VERDICT_REJECTED};

	weft_hello_set_data(&hello, data, length);
	refuse(call, &hello);
}

static enum weft_verdict judge(const struct weft_call *call, enum weft_service service,
			       uint64_t job_key, struct weft_hello *hello)
{
	struct weft_address_text caller = weft_address_ip_text(&call->from);

	if (!weft_wire_decode_hello(&call->greeting, hello) ||
	    !weft_sockaddr_size(call->from.family)) {
		weft_warn(FI_LOG_EP_CTRL,
			  "refusing a caller at %s that does not speak weft's protocol",
			  caller.text);
		return WEFT_VERDICT_VERSION;
	}
	if (hello->version != WEFT_WIRE_VERSION) {
		weft_warn(FI_LOG_EP_CTRL,
			  "refusing a caller at %s: it speaks wire version %u, and we speak %u",
			  caller.text, hello->version, WEFT_WIRE_VERSION);
		return WEFT_VERDICT_VERSION;
	}
	if (hello->job_key != job_key) {
		weft_warn(FI_LOG_EP_CTRL, "refusing a caller at %s: its job key is not ours",
			  caller.text);
		return WEFT_VERDICT_JOB_KEY;
	}
	if (hello->service != service) {
		weft_warn(FI_LOG_EP_CTRL, "refusing a caller at %s: it is another type of endpoint",
			  caller.text);
		return WEFT_VERDICT_REJECTED;
	}
	/* Other types of endpoint call back. */
	if (call->exceeds_mtu && service == WEFT_CONNECTED) {
		weft_warn(FI_LOG_EP_CTRL, "refusing a caller at %s: its MTU is larger than ours",
			  caller.text);
		return WEFT_VERDICT_REJECTED;
	}
	return WEFT_VERDICT_ACCEPTED;
}

bool weft_call_screen(struct weft_call *call, enum weft_service service, uint64_t job_key,
		      struct weft_hello *hello)
{
	enum weft_verdict verdict = judge(call, service, job_key, hello);

	if (verdict != WEFT_VERDICT_ACCEPTED) {
		weft_call_refuse(call, verdict);
		return false;
	}
	call->from.port = hello->port;
	return true;
}

bool weft_listener_next_request(struct weft_poller *poller, uint64_t job_key,
				struct weft_connection_request *request)
{
	struct weft_watch *watch = weft_poller_next(poller);
	struct weft_link_event event;
	struct weft_hello hello;

	if (!watch || !weft_listener_serve(watch, &event) ||
	    !weft_call_screen(event.call, WEFT_CONNECTED, job_key, &hello))
		return false;
	request->call = event.call;
	request->length = hello.data_length;
	memcpy(request->data, hello.data, sizeof(request->data));
	return true;
}

/* SPDX-License-Identifier: BSD-2-Clause */
/* Decides which callers get a hearing at all. */
#include "weft/base/log.h"
#include "weft/link/link.h"

void weft_connreq_refuse(struct weft_connreq *connreq, enum weft_reject_reason reason,
			 const void *data, size_t length)
{
	struct weft_hello reply = {.reason = reason};

	weft_hello_set_data(&reply, data, length);
	weft_connreq_reject(connreq, &reply);
}

static enum weft_reject_reason object(const struct weft_connreq *connreq,
				      enum weft_reject_reason reason, const char *objection)
{
	weft_event(FI_LOG_WARN, "refusing a request from %s%s",
		   weft_address_ip_text(&connreq->from).text, objection);
	return reason;
}

static enum weft_reject_reason judge(const struct weft_connreq *connreq, unsigned services,
				     struct weft_hello *hello)
{
	if (!weft_wire_decode_hello(&connreq->private_data, hello) ||
	    !weft_sockaddr_size(connreq->from.family)) {
		weft_alert(
			FI_LOG_EP_CTRL,
			"refusing a request from %s that does not speak weft's protocol; if it is a peer, select weft there too",
			weft_address_ip_text(&connreq->from).text);
		return WEFT_REJECT_VERSION;
	}
	if (hello->version != WEFT_WIRE_VERSION) {
		weft_alert(FI_LOG_EP_CTRL,
			   "refusing a request from %s: it speaks wire version %u, and we speak %u",
			   weft_address_ip_text(&connreq->from).text, hello->version,
			   WEFT_WIRE_VERSION);
		return WEFT_REJECT_VERSION;
	}
	unsigned service = hello->service == WEFT_KNOCK ? hello->knock.service : hello->service;
	if ((service >= WEFT_KNOCK && service != hello->service) ||
	    !(services & WEFT_SERVICE_BIT(service)))
		return object(connreq, WEFT_REJECT_REFUSED, ": it is another type of endpoint");
	/* Other types of endpoint connect back. */
	if (connreq->exceeds_mtu && hello->service == WEFT_CONNECTED)
		return object(connreq, WEFT_REJECT_REFUSED, ": its MTU is larger than ours");
	return WEFT_REJECT_NONE;
}

bool weft_connreq_screen(struct weft_connreq *connreq, unsigned services, struct weft_hello *hello)
{
	static const uint8_t none[sizeof(hello->own_ip)];
	enum weft_reject_reason reason = judge(connreq, services, hello);

	if (reason) {
		weft_connreq_refuse(connreq, reason, NULL, 0);
		return false;
	}
	if (!connreq->source.family)
		connreq->source = connreq->from;
	connreq->from.port = hello->port;
	if (hello->service != WEFT_CONNECTED && memcmp(hello->own_ip, none, sizeof(none)) != 0) {
		memcpy(connreq->from.ip, hello->own_ip, sizeof(none));
		/* It is that of the rail, and not of the name. */
		connreq->ud_address = (struct weft_ud_address){0};
	}
	return true;
}

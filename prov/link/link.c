/* SPDX-License-Identifier: BSD-2-Clause */
#include "weft/link/link.h"

#include "weft/base/machine.h"

#define MOST_DOUBLINGS 15

static const struct weft_state link_states[] = {
	[WEFT_LINK_IDLE] = {"idle", "backoff queued calling accepting"},
	[WEFT_LINK_BACKOFF] = {"backoff", "idle"},
	[WEFT_LINK_QUEUED] = {"queued", "idle admitted"},
	[WEFT_LINK_ADMITTED] = {"admitted", "idle"},
	[WEFT_LINK_CALLING] = {"calling", "idle up"},
	[WEFT_LINK_ACCEPTING] = {"accepting", "idle up stopping"},
	[WEFT_LINK_UP] = {"up", "idle stopping"},
	[WEFT_LINK_STOPPING] = {"stopping", "idle stopped"},
	[WEFT_LINK_STOPPED] = {"stopped", "idle"},
};

static void enter(struct weft_link *link, enum weft_link_state state)
{
	weft_machine_step("link", link, &link_states[link->state], &link_states[state]);
	link->state = state;
	link->since_ms = weft_clock_ms();
}

void weft_link_close(struct weft_link *link)
{
	if (link->lane)
		weft_lane_ops(link->lane)->connections.close(link->lane);
	link->lane = NULL;
	link->has_been_up = false;
	enter(link, WEFT_LINK_IDLE);
}

static void take_lane(struct weft_link *link, struct weft_ifaces *ifaces, struct weft_lane *lane,
		      enum weft_link_state state)
{
	weft_link_close(link);
	link->lane = lane;
	weft_ifaces_activate(ifaces, lane);
	enter(link, state);
}

int weft_link_call(struct weft_link *link, struct weft_ifaces *ifaces, unsigned transports,
		   struct weft_connect_params params, const struct weft_hello *hello)
{
	struct weft_private_data request = {0};
	struct weft_lane *lane;

	weft_link_close(link);
	if (hello)
		weft_wire_encode_hello(hello, &request);
	params.private_data = &request;
	params.is_knock = hello && hello->service == WEFT_KNOCK;
	int status = weft_ifaces_connect(ifaces, transports, link->path.own, &params, &lane);
	if (!status)
		take_lane(link, ifaces, lane, WEFT_LINK_CALLING);
	return status;
}

int weft_link_accept(struct weft_link *link, struct weft_ifaces *ifaces,
		     struct weft_connreq *connreq, struct weft_hello *reply, struct weft_seal seal,
		     void *owner)
{
	struct weft_iface *iface = weft_ifaces_called(ifaces, connreq);
	struct weft_private_data private_data;
	struct weft_lane *lane;

	reply->rail = iface->rail % WEFT_MAX_RAILS;
	if (seal.key)
		weft_seal_hello(reply, seal);
	weft_wire_encode_hello(reply, &private_data);
	int status = iface->ops->connections.accept(iface, connreq, &private_data, owner, &lane);
	if (!status || status == -FI_EINPROGRESS)
		take_lane(link, ifaces, lane, WEFT_LINK_ACCEPTING);
	return status;
}

int weft_link_open_ud(struct weft_link *link, struct weft_ifaces *ifaces, void *owner)
{
	struct weft_lane *lane = NULL;
	int status = weft_ifaces_open_ud(ifaces, owner, &lane);

	/* It only ever receives. */
	if (!status && lane)
		take_lane(link, ifaces, lane, WEFT_LINK_ACCEPTING);
	return status;
}

enum weft_answer weft_link_answer(const struct weft_lane_event *event, struct weft_hello *reply)
{
	bool is_understood = weft_wire_decode_hello(&event->private_data, reply);

	if (is_understood && reply->version != WEFT_WIRE_VERSION)
		return WEFT_ANSWER_REJECTED;
	if (event->type == WEFT_LANE_UP)
		return is_understood ? WEFT_ANSWER_ACCEPTED : WEFT_ANSWER_FOREIGN;
	if (is_understood && reply->reason != WEFT_REJECT_NONE)
		return WEFT_ANSWER_REJECTED;
	if (!is_understood && event->gives_reason)
		return WEFT_ANSWER_FOREIGN;
	return event->nobody_listens ? WEFT_ANSWER_NO_LISTENER : WEFT_ANSWER_NONE;
}

void weft_link_join(struct weft_link *link, unsigned remote_rail,
		    const struct weft_nic_address *flush_address)
{
	struct weft_lane *lane = link->lane;

	lane->remote_rail = remote_rail % WEFT_MAX_RAILS;
	lane->flush_address = flush_address;
	if (lane->iface->port)
		link->path = (struct weft_path){lane->iface->rail, lane->remote_rail};
}

void weft_link_go_up(struct weft_link *link)
{
	link->has_been_up = true;
	enter(link, WEFT_LINK_UP);
}

void weft_link_fail(struct weft_link *link)
{
	if (link->state == WEFT_LINK_ACCEPTING || link->state == WEFT_LINK_UP)
		enter(link, WEFT_LINK_STOPPING);
}

void weft_link_stop(struct weft_link *link)
{
	weft_link_fail(link);
	if (link->state == WEFT_LINK_STOPPING &&
	    weft_lane_ops(link->lane)->salvage->stop(link->lane))
		enter(link, WEFT_LINK_STOPPED);
}

uint64_t weft_link_back_off(struct weft_link *link, unsigned longest_ms)
{
	weft_link_close(link);
	link->delay_ms = (uint16_t)weft_min((1U << link->failures) - 1, longest_ms);
	link->failures += link->failures < MOST_DOUBLINGS;
	enter(link, WEFT_LINK_BACKOFF);
	return weft_link_retry_at(link);
}

void weft_link_queue(struct weft_link *link)
{
	weft_link_close(link);
	enter(link, WEFT_LINK_QUEUED);
}

void weft_link_admit(struct weft_link *link)
{
	enter(link, WEFT_LINK_ADMITTED);
}

/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of the TCP transport share. Each calls only those that come before it here. */
#pragma once

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "socket.h"
#include "weft/base/agent.h"
#include "weft/base/log.h"
#include "weft/mem/pool_set.h"
#include "weft/transport/tcp.h"
#include "wire.h"

#define WEFT_TCP_LARGEST_BUFFER (256 * WEFT_KIB)

struct weft_tcp {
	struct weft_iface iface;
	struct weft_list ready, turns; /* The lanes for the next poll, and for this one. */
	struct weft_list corked; /* Their frames leave with a flush, or when this poll ends. */
	struct weft_list held; /* Theirs leave with the next poll, or with the agent's alarm. */
	struct weft_tcp_lane *busy; /* It is read without asking epoll. */
	unsigned empty_polls, polls_to_harvest;
	size_t lane_count, blocked_count, striped_count;
	bool is_polling, is_thorough, lacks_memory;
	uint64_t sent_at, held_since; /* In ticks. */
	uint64_t uses;

	struct weft_loop *loop;
	const struct weft_settings *settings;
	const struct weft_tcp_host *host;
	struct weft_pool_set buffers;
	char *scratch; /* For a packet that is salvaged from a run. */
	struct weft_poller sockets; /* For data, by edges. The agent does not watch it. */
	struct weft_list quiet; /* The lanes whose alerts a sleeper would need changed. */
	unsigned polls_since_arming;

	struct weft_listener *stripe_listener; /* NULL until the first offer. */
	uint16_t stripe_port;
	struct weft_list offers;
};

/* A stretch of the stream that a lane sends. It is kept until the peer's weft has read it. */
struct weft_tcp_chunk {
	struct weft_list node;
	struct weft_list special_node; /* With a loan or a completion, which then ends it. */
	uint32_t start, size, used;
	uint32_t loan_length; /* The payload of the run that is its last frame. */
	uint32_t first_stripe;
	bool is_closed;
	char *loan; /* NULL once it is lost. */
	const void *lender; /* NULL if the loan is a copy of ours. */
	struct weft_completion *completion;
	_Alignas(WEFT_PACKET_ALIGNMENT) char bytes[];
};

static inline uint32_t weft_tcp_chunk_end(const struct weft_tcp_chunk *chunk)
{
	return chunk->start + chunk->used + chunk->loan_length;
}

/* A lane that is about to close needs the peer to read, whether or not its program polls. */
enum weft_tcp_haste {
	WEFT_HASTE_NONE,
	WEFT_HASTE_WANTED,
	WEFT_HASTE_QUEUED,
};

/* The positions follow each other in this order. */
struct weft_tcp_writer {
	uint32_t committed, written, delivered, acked;
	uint32_t sends;
	uint32_t memory; /* Of the chunks. */
	struct weft_list chunks, lent, awaited;
	struct weft_tcp_chunk *unwritten; /* The first that is, wholly or in part, or NULL. */
	struct weft_frame *last_frame; /* Until writing reaches it. */

	uint32_t told; /* Our latest acknowledgement. */
	bool must_ack;
	struct weft_frame bare_ack;
	uint8_t bare_ack_left;

	enum weft_tcp_haste haste;
	uint32_t haste_end; /* Of its frame. */

	bool is_blocked, may_have_room;
	uint8_t burst, lone_sends; /* The sends in this round, and those that leave one by one. */
	uint64_t round;
	struct weft_list waiting_node; /* Corked, or held. */
};

/* The long payload that is coming in. */
struct weft_tcp_run {
	struct weft_header header; /* Of its next packet. */
	uint32_t left; /* The bytes of the packets that have yet to be taken. */
	uint32_t placed; /* Those of them that are at `room`. */
	uint32_t read, first_stripe;
	char *room, *bounce;
};

enum weft_tcp_input {
	WEFT_TCP_INPUT_OPEN,
	WEFT_TCP_INPUT_MALFORMED, /* The lane's owner has yet to be told. */
	WEFT_TCP_INPUT_ENDED,
};

struct weft_tcp_reader {
	char *buffer; /* NULL between turns, unless something is left in it. */
	uint32_t size, start, end;
	uint32_t packets_left; /* The bytes of the open frame. */
	uint32_t consumed, sends;
	uint32_t reads; /* In this turn. */
	bool is_dry; /* The socket that is next has had no more. */
	bool lacks_room; /* It has more, but there was no memory to read that into. */
	bool reads_far; /* It last brought packets, and not a long payload. */
	bool wants_ack;
	enum weft_tcp_input input;
	struct weft_tcp_run run;
};

enum weft_tcp_state {
	WEFT_TCP_CALLING,
	WEFT_TCP_ACCEPTING, /* Until the caller shows that it has our reply. */
	WEFT_TCP_UP,
	WEFT_TCP_BROKEN, /* What has arrived can still be read. */
};

/* One of a lane's sockets. */
struct weft_tcp_socket {
	struct weft_watch watch;
	struct weft_watch alert; /* In the loop's set, which sleepers and the agent watch. */
	struct weft_tcp_lane *lane;
	int fd;
};

/* What a lane's alerts are raised by. */
enum weft_tcp_alertness {
	WEFT_ALERT_QUIET, /* Only its end. */
	WEFT_ALERT_FOR_SLEEPER, /* Also data, and room if it is blocked. */
	WEFT_ALERT_FOR_HASTE, /* The same, for good. */
};

enum weft_stripes_state {
	WEFT_STRIPES_WANTED,
	WEFT_STRIPES_OFFERED,
	WEFT_STRIPES_CONNECTING,
	WEFT_STRIPES_READY,
	WEFT_STRIPES_FORGONE,
};

struct weft_tcp_stripes {
	enum weft_stripes_state state;
	struct weft_stripe_offer offer;
	struct weft_list offer_node;
	struct weft_timer patience;
	uint32_t turn; /* Where our next run starts. */
	uint32_t detoured; /* The set of those that take another interface. */
	uint32_t greeted;
	struct weft_tcp_socket of[WEFT_MAX_STRIPES];
};

/* A request for a receipt. */
struct weft_tcp_question {
	bool is_queued, has_rung;
	uint32_t end; /* Of its frame, or without room for that, of all before. */
	uint32_t delivered; /* As the kernel last said... */
	uint64_t delivered_at_ns; /* ...and since when it has. */
};

struct weft_tcp_lane {
	struct weft_lane lane;
	struct weft_tcp *tcp;
	enum weft_tcp_state state;
	struct weft_tcp_socket socket;
	struct weft_tcp_writer out;
	struct weft_tcp_reader in;
	struct weft_list ready_node;
	uint64_t last_use;

	enum weft_tcp_alertness alertness;
	struct weft_list quiet_node;
	struct weft_timer timer;
	uint32_t acked_at_check, check_interval_ms;
	uint64_t moved_at_ms;
	bool is_callers, is_datagrams, has_timed_out;
	uint8_t traffic_class;
	struct weft_address remote; /* Where the socket leads. */
	struct weft_tcp_question question;
	struct weft_tcp_socket bell; /* A call that only wakes the peer. */
	uint16_t listening_port; /* The peer's, for that. 0 if it is not known. */
	struct weft_tcp_call *call;
	struct weft_tcp_stripes *stripes;
};

#define weft_tcp_of(pointer) WEFT_CONTAINER(pointer, struct weft_tcp, iface)
#define weft_tcp_lane(pointer) WEFT_CONTAINER(pointer, struct weft_tcp_lane, lane)

static inline uint32_t weft_tcp_stripe_count(const struct weft_tcp_lane *lane)
{
	return lane->stripes && lane->stripes->state == WEFT_STRIPES_READY
		       ? lane->stripes->offer.count
		       : 0;
}

/* Each piece costs a system call at both ends, which only much data on its way repays. */
static inline bool weft_tcp_is_worth_striping(const struct weft_tcp_lane *lane, size_t length)
{
	return length > WEFT_STRIPE_PIECE &&
	       length + (lane->out.committed - lane->out.acked) >= WEFT_LONGEST_RUN;
}

/* The socket that carries a run's payload at this offset, and how far. */
struct weft_tcp_piece {
	int fd;
	size_t length;
};

static inline struct weft_tcp_piece weft_tcp_piece_at(const struct weft_tcp_lane *lane,
						      uint32_t first_stripe, uint32_t offset)
{
	if (first_stripe == WEFT_UNSTRIPED)
		return (struct weft_tcp_piece){lane->socket.fd, WEFT_LONGEST_RUN};
	size_t stripe = (first_stripe + offset / WEFT_STRIPE_PIECE) % lane->stripes->offer.count;
	return (struct weft_tcp_piece){lane->stripes->of[stripe].fd,
				       WEFT_STRIPE_PIECE - offset % WEFT_STRIPE_PIECE};
}

/* lane.c. Watching has a socket's data make its lane ready. */
void weft_tcp_make_ready(struct weft_tcp_lane *lane);
int weft_tcp_watch(struct weft_tcp_socket *socket);
void weft_tcp_set_blocked(struct weft_tcp_lane *lane, bool is_blocked);

/* Stops all its sockets. Its owner gets an event. */
void weft_tcp_break(struct weft_tcp_lane *lane);

/* Has it supervised within this time. */
void weft_tcp_check_in(struct weft_tcp_lane *lane, uint32_t delay_ms);

#define WEFT_TCP_CHECK_MS 20
/* A peer that polls has answered by then, and closing has usually needed only its kernel. */
#define WEFT_TCP_RING_AFTER_MS 8

/* That of all its sockets together. */
struct weft_socket_state weft_tcp_lane_state(const struct weft_tcp_lane *lane);

/* alert.c. Reporting gives the owner that event. */
int weft_tcp_set_alertness(struct weft_tcp_lane *lane, enum weft_tcp_alertness alertness);
void weft_tcp_review_alertness(struct weft_tcp_lane *lane);
bool weft_tcp_report_end(struct weft_tcp_lane *lane, struct weft_lane_event *event);

/* write.c. Writing gives the kernel as much as it takes, with an acknowledgement if one is due. */
void weft_tcp_write(struct weft_tcp_lane *lane);
void weft_tcp_write_ack(struct weft_tcp_lane *lane);
void weft_tcp_hold(struct weft_tcp_lane *lane);

/* Writes, unless the lane is in a burst. */
void weft_tcp_release(struct weft_tcp_lane *lane);
void weft_tcp_flush(struct weft_iface *iface);

/* queue.c */
bool weft_tcp_reserve(struct weft_lane *lane, size_t length, struct weft_packet *packet);
void weft_tcp_commit(struct weft_lane *lane, size_t length, bool more,
		     struct weft_completion *completion);
bool weft_tcp_queue_control(struct weft_tcp_lane *lane, enum weft_frame_type type, const void *body,
			    size_t length);
size_t weft_tcp_queue_run(struct weft_tcp_lane *lane, const struct weft_header *header,
			  struct iovec bytes, const void *lender);
bool weft_tcp_recall(struct weft_lane *lane, const void *lender);
void weft_tcp_drop_chunks(struct weft_tcp_lane *lane);

/* salvage.c */
extern const struct weft_salvage_ops weft_tcp_salvage_ops;

/* listener.c. A caller becomes a request once its greeting is whole. */
struct weft_tcp_caller {
	struct weft_connreq connreq;
	struct weft_greeting greeting;
	size_t received;
	int socket;

	/* Until then. */
	struct weft_tcp_listener *listener;
	struct weft_list node;
	struct weft_watch watch;
	uint64_t since_ms;
};

#define weft_tcp_caller(pointer) WEFT_CONTAINER(pointer, struct weft_tcp_caller, connreq)

int weft_tcp_bind(const struct weft_claim *claim, struct weft_address *address,
		  struct weft_listener **listener);
int weft_tcp_listen(struct weft_listener *listener, struct weft_poller *poller);
void weft_tcp_unbind(struct weft_listener *listener);
void weft_tcp_reject(struct weft_connreq *connreq, const struct weft_private_data *reply);

/* Has it hand stripes to this function, and take no requests. It may take the caller's socket. */
void weft_tcp_divert(struct weft_listener *listener,
		     void (*take)(void *owner, struct weft_tcp_caller *caller));
void weft_tcp_caller_free(struct weft_tcp_caller *caller);

/* Fills in the magic. A socket that has sent nothing yet has room for all of it. */
int weft_greeting_send(int socket, struct weft_greeting *greeting,
		       const struct weft_private_data *data);

/* Gives -FI_EAGAIN while a part is missing, and -FI_ENOPROTOOPT for what is not weft. */
int weft_greeting_receive(int socket, struct weft_greeting *greeting, size_t *received,
			  struct weft_private_data *data);

/* bell.c */
uint32_t weft_tcp_heard(const struct weft_lane *lane);
void weft_tcp_ask(struct weft_lane *lane);
enum weft_receipt weft_tcp_receipt(struct weft_lane *lane);
void weft_tcp_wake(struct weft_lane *lane, uint16_t listening_port);
void weft_tcp_ring(struct weft_tcp_lane *lane);
void weft_tcp_stop_ringing(struct weft_tcp_lane *lane);

/* supervise.c. The first is a lane's timer. */
void weft_tcp_supervise(struct weft_timer *timer);
void weft_tcp_keepalive(struct weft_lane *lane, bool is_awaited);
void weft_tcp_hasten(struct weft_lane *lane, uint16_t listening_port);

/* stripe.c. The second is false for a malformed frame. */
size_t weft_tcp_lend(struct weft_lane *lane, const struct weft_header *header, struct iovec bytes,
		     const void *lender);
bool weft_tcp_on_stripe_frame(struct weft_tcp_lane *lane, const struct weft_frame *frame);
void weft_tcp_close_stripes(struct weft_tcp_lane *lane);

/* read.c */
void weft_tcp_drop_input(struct weft_tcp_lane *lane);

/* connection.c. Going up is for a lane that has its socket. */
int weft_tcp_lane_create(struct weft_iface *iface, void *owner, struct weft_tcp_lane **lane);
int weft_tcp_go_up(struct weft_tcp_lane *lane);
int weft_tcp_accept(struct weft_iface *iface, struct weft_connreq *connreq,
		    const struct weft_private_data *reply, void *owner, struct weft_lane **lane);
void weft_tcp_lane_free(struct weft_tcp_lane *lane);

/* call.c */
int weft_tcp_connect(struct weft_iface *iface, const struct weft_connect_params *params,
		     struct weft_lane **lane);
void weft_tcp_close(struct weft_lane *lane);

/* poll.c */
bool weft_tcp_arm(struct weft_iface *iface);

static inline bool weft_tcp_host_has(const struct weft_tcp_host *host,
				     const struct weft_address *address)
{
	for (size_t i = 0; i < host->interfaces.count; i++)
		if (weft_address_same_ip(&host->interfaces.entries[i].address, address))
			return true;
	return false;
}

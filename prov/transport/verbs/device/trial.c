/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tries what weft would rely on, through a connection of the port to itself, and checks the bytes.
 * A sound device sees no error here. Each step that fails costs the next a new connection.
 */
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>

#include "pair.h"
#include "weft/mem/pages.h"

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define ALIAS_DISTANCE ((uint64_t)5 << 59)
#define ATTEMPTS 3
#define EVENT_PATIENCE_MS 20

struct bytes {
	uint64_t source[WEFT_TRIAL_INLINE / sizeof(uint64_t)],
		destination[WEFT_TRIAL_INLINE / sizeof(uint64_t)];
};

struct trial {
	struct weft_verbs_md *md;
	enum weft_ability ability;
	struct weft_pair pair;
	struct bytes *bytes;
	struct ibv_mr *mr;
	uint64_t address; /* Of the bytes, in the registration. */
	bool was_flushed;
};

static enum weft_finding judge(struct trial *trial, enum ibv_wc_status status)
{
	weft_info(FI_LOG_DOMAIN, "a trial on %s ends with: %s", trial->md->port.name,
		  ibv_wc_status_str(status));
	trial->was_flushed = status == IBV_WC_WR_FLUSH_ERR;
	return status == IBV_WC_RETRY_EXC_ERR ? WEFT_UNTRIED : WEFT_FAILS;
}

static enum weft_finding await_completion(struct trial *trial)
{
	uint64_t deadline_ms = weft_clock_ms() + WEFT_TRIAL_PATIENCE_MS;
	enum weft_finding finding = WEFT_UNTRIED;

	for (bool is_late = false; !is_late; sched_yield()) {
		struct ibv_wc wc[2];

		is_late = weft_clock_ms() > deadline_ms;
		int count = trial->pair.domain.extends_polls
				    ? weft_extended_poll(trial->pair.cq, 2, wc)
				    : ibv_poll_cq(trial->pair.cq, 1, wc);
		if (count > 0 && wc->status == IBV_WC_SUCCESS)
			return WEFT_WORKS;
		if (count) {
			finding = count < 0 ? WEFT_UNTRIED : judge(trial, wc->status);
			break;
		}
	}
	/* A request that is late must not pass for the next one. */
	weft_pair_close(&trial->pair);
	return finding;
}

static enum weft_finding follow_post(struct trial *trial, int error)
{
	if (!error)
		return await_completion(trial);
	weft_info(FI_LOG_DOMAIN, "a trial on %s is refused with %d", trial->md->port.name, error);
	weft_pair_close(&trial->pair);
	return error == ENOMEM ? WEFT_UNTRIED : WEFT_FAILS;
}

static enum weft_finding post(struct trial *trial, struct ibv_send_wr *chain)
{
	struct ibv_send_wr *refused;

	return follow_post(trial, ibv_post_send(trial->pair.sender, chain, &refused));
}

static struct ibv_sge source(const struct trial *trial)
{
	return (struct ibv_sge){trial->address, sizeof(trial->bytes->source), trial->mr->lkey};
}

static struct ibv_sge destination(const struct trial *trial)
{
	return (struct ibv_sge){trial->address + offsetof(struct bytes, destination),
				sizeof(trial->bytes->destination), trial->mr->lkey};
}

static struct ibv_send_wr rdma_wr(const struct trial *trial, enum ibv_wr_opcode opcode,
				  struct ibv_sge *local, struct ibv_sge remote)
{
	return (struct ibv_send_wr){.sg_list = local,
				    .num_sge = 1,
				    .opcode = opcode,
				    .send_flags =
					    opcode == IBV_WR_RDMA_READ ? IBV_SEND_SIGNALED : 0,
				    .wr.rdma = {remote.addr, trial->mr->rkey}};
}

static enum weft_finding check_bytes(const struct trial *trial, enum weft_finding finding)
{
	const struct bytes *bytes = trial->bytes;

	return finding == WEFT_WORKS &&
			       memcmp(bytes->source, bytes->destination, sizeof(bytes->source)) != 0
		       ? WEFT_FAILS
		       : finding;
}

static bool post_receive(const struct trial *trial)
{
	struct ibv_sge to = destination(trial);
	struct ibv_recv_wr receive = {.sg_list = &to, .num_sge = 1}, *refused;

	return !ibv_post_recv(trial->pair.receiver, &receive, &refused);
}

/* The completion is the receive's. */
static enum weft_finding send_with(struct trial *trial, unsigned flags)
{
	struct ibv_sge from = source(trial);
	struct ibv_send_wr send = {
		.sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = flags};

	return post_receive(trial) ? check_bytes(trial, post(trial, &send)) : WEFT_UNTRIED;
}

static enum weft_finding try_message(struct trial *trial)
{
	return send_with(trial, 0);
}

static enum weft_finding try_read(struct trial *trial)
{
	struct ibv_sge to = destination(trial);
	struct ibv_send_wr read = rdma_wr(trial, IBV_WR_RDMA_READ, &to, source(trial));

	return check_bytes(trial, post(trial, &read));
}

/* A read of one byte confirms it, as in a lane. That byte is the one which it would bring anyway.
 */
static enum weft_finding post_confirmed(struct trial *trial, struct ibv_send_wr *write)
{
	struct ibv_sge byte = destination(trial);
	struct ibv_send_wr read = rdma_wr(trial, IBV_WR_RDMA_READ, &byte, source(trial));

	byte.length = 1;
	write->next = &read;
	return post(trial, write);
}

static enum weft_finding try_write(struct trial *trial)
{
	struct ibv_sge from = source(trial);
	struct ibv_send_wr write = rdma_wr(trial, IBV_WR_RDMA_WRITE, &from, destination(trial));

	return check_bytes(trial, post_confirmed(trial, &write));
}

static enum weft_finding try_empty_write(struct trial *trial)
{
	struct ibv_send_wr write = weft_empty_write();

	return trial->md->is_iwarp ? WEFT_UNTRIED : post_confirmed(trial, &write);
}

/* InfiniBand's specification leaves no doubt here, and a late interrupt could only mislead us. */
static enum weft_finding try_waking(struct trial *trial)
{
	struct ibv_comp_channel *channel = trial->pair.channel;
	struct ibv_cq *cq;
	void *context;

	if (!trial->md->is_iwarp || ibv_req_notify_cq(trial->pair.cq, 1))
		return WEFT_UNTRIED;
	if (send_with(trial, IBV_SEND_SOLICITED) != WEFT_WORKS)
		return WEFT_FAILS;
	poll(&(struct pollfd){.fd = channel->fd, .events = POLLIN}, 1, EVENT_PATIENCE_MS);
	if (ibv_get_cq_event(channel, &cq, &context))
		return WEFT_FAILS;
	ibv_ack_cq_events(cq, 1);
	return WEFT_WORKS;
}

static struct ibv_mr *register_at(const struct trial *trial, uint64_t address)
{
	return ibv_reg_mr_iova2(trial->md->pd, trial->bytes, sizeof(*trial->bytes), address,
				ACCESS);
}

static enum weft_finding try_alias(struct trial *trial)
{
	struct ibv_mr *plain = trial->mr,
		      *aliased = register_at(trial, trial->address + ALIAS_DISTANCE);

	if (!aliased)
		return errno == ENOMEM ? WEFT_UNTRIED : WEFT_FAILS;
	trial->mr = aliased;
	trial->address += ALIAS_DISTANCE;
	enum weft_finding finding = try_write(trial);
	trial->address -= ALIAS_DISTANCE;
	trial->mr = plain;
	ibv_dereg_mr(aliased);
	return finding;
}

static enum weft_finding try_extended_send(struct trial *trial)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(trial->pair.sender);

	if (!qp || !post_receive(trial))
		return qp ? WEFT_UNTRIED : WEFT_FAILS;
	int error = weft_extended_send(qp, trial->bytes->source, sizeof(trial->bytes->source), 0);
	return check_bytes(trial, follow_post(trial, error));
}

/* Older Soft-RoCE steps past its queue's end if a poll looks for one more, and then finds junk. */
static enum weft_finding try_extended_poll(struct trial *trial)
{
	enum weft_finding finding = try_message(trial);

	return finding == WEFT_WORKS && weft_extended_poll(trial->pair.cq, 1, &(struct ibv_wc){0})
		       ? WEFT_FAILS
		       : finding;
}

/* On iWARP, a socket may have the port that rdma_cm chooses. */
static enum weft_finding connect_pair(struct trial *trial)
{
	for (int attempt = 0; attempt < (trial->md->is_iwarp ? ATTEMPTS : 1); attempt++) {
		errno = 0;
		if (weft_pair_open(&trial->pair, trial->md, trial->ability))
			return WEFT_WORKS;
		bool is_lacking = errno == EOPNOTSUPP && trial->ability >= WEFT_CAN_EXTEND_SENDS;
		weft_pair_close(&trial->pair);
		if (is_lacking)
			return WEFT_FAILS;
	}
	return WEFT_UNTRIED;
}

/* Some drivers report a refusal as a mere flush, so that counts if it comes each time. */
static enum weft_finding take_step(struct trial *trial, enum weft_finding (*step)(struct trial *))
{
	enum weft_finding finding = WEFT_UNTRIED;

	trial->was_flushed = true;
	for (int attempt = 0; attempt < ATTEMPTS && trial->was_flushed; attempt++) {
		if (!trial->pair.cq && (finding = connect_pair(trial)) != WEFT_WORKS)
			return finding;
		for (size_t i = 0; i < WEFT_COUNT(trial->bytes->source); i++)
			trial->bytes->source[i] = weft_unique_number();
		trial->was_flushed = false;
		finding = step(trial);
	}
	return finding;
}

static void take_steps(struct trial *trial, struct weft_findings *findings)
{
	static enum weft_finding (*const steps[WEFT_ABILITIES])(struct trial *) = {
		[WEFT_CAN_READ] = try_read,
		[WEFT_CAN_WRITE] = try_write,
		[WEFT_CAN_WRITE_NOTHING] = try_empty_write,
		[WEFT_CAN_WAKE] = try_waking,
		[WEFT_CAN_ALIAS] = try_alias,
		[WEFT_CAN_EXTEND_SENDS] = try_extended_send,
		[WEFT_CAN_EXTEND_POLLS] = try_extended_poll};

	findings->of[WEFT_CAN_SEND] = take_step(trial, try_message);
	while (findings->of[WEFT_CAN_SEND] == WEFT_WORKS && ++trial->ability < WEFT_ABILITIES) {
		/* Each of these needs queues of its own kind. */
		if (trial->ability >= WEFT_CAN_EXTEND_SENDS)
			weft_pair_close(&trial->pair);
		findings->of[trial->ability] = take_step(trial, steps[trial->ability]);
	}
}

struct weft_findings weft_verbs_try(struct weft_backend *md)
{
	struct trial trial = {.md = WEFT_CONTAINER(md, struct weft_verbs_md, backend)};
	struct weft_findings findings = {0};
	size_t size = sizeof(*trial.bytes);

	trial.bytes = weft_pages_map(&size);
	if (!trial.bytes)
		return findings;
	trial.address = (uintptr_t)trial.bytes;
	trial.mr = madvise(trial.bytes, size, MADV_DONTFORK) ? NULL
							     : register_at(&trial, trial.address);
	if (trial.mr) {
		take_steps(&trial, &findings);
		weft_pair_close(&trial.pair);
		ibv_dereg_mr(trial.mr);
	}
	munmap(trial.bytes, size);
	return findings;
}

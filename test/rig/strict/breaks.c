/* SPDX-License-Identifier: BSD-2-Clause */
/* Breaks queue pairs: at random, when a test says so, and while the port is down. */
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "strict.h"

/* Before a planned break, earlier posts get this long to arrive. */
#define SETTLING_US 20000

#define LATE_MS 30

static unsigned long one_in, countdown, datagrams_for_a_loss;
static enum weft_strict_break planned;
static bool port_is_down;

static uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static bool by_chance(unsigned long cases)
{
	uint32_t number;

	return getrandom(&number, sizeof(number), 0) > 0 && number % cases == 0;
}

void weft_strict_break_at_random(unsigned long posts)
{
	STRICT_LOCKED;

	one_in = posts;
}

void weft_strict_break_at(unsigned long nth, enum weft_strict_break how)
{
	STRICT_LOCKED;

	countdown = nth;
	planned = how;
}

void weft_strict_set_port_down(bool is_down)
{
	STRICT_LOCKED;

	port_is_down = is_down;
}

bool strict_port_is_down(void)
{
	STRICT_LOCKED;

	return port_is_down;
}

static bool goes_unheard(const struct strict_qp *qp)
{
	return qp->leads_nowhere ||
	       (qp->pkey_index >= 0 && !strict_is_in_partition((uint16_t)qp->pkey_index));
}

/* Lateness is the rarest, because it makes the program wait. */
enum weft_strict_break strict_next_break(const struct strict_qp *qp)
{
	if (qp->qp->qp_type != IBV_QPT_RC || qp->qp->state != IBV_QPS_RTS)
		return WEFT_STRICT_WHOLE;
	if (port_is_down || one_in == 1 || goes_unheard(qp))
		return WEFT_STRICT_BEFORE;
	if (countdown && !--countdown) {
		usleep(SETTLING_US);
		return planned;
	}
	if (!one_in || !by_chance(one_in))
		return WEFT_STRICT_WHOLE;
	if (by_chance(8))
		return WEFT_STRICT_LATE;
	return by_chance(2) ? WEFT_STRICT_BEFORE : WEFT_STRICT_AFTER;
}

void strict_break(struct strict_qp *qp, enum weft_strict_break how)
{
	STRICT_REAL(ibv_modify_qp, qp->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
		    IBV_QP_STATE);
	if (how == WEFT_STRICT_LATE)
		qp->late_until_ms = now_ms() + LATE_MS;
}

bool strict_is_late(const struct strict_qp *qp)
{
	return qp && qp->late_until_ms && now_ms() < qp->late_until_ms;
}

void weft_strict_lose_datagrams(unsigned long datagrams)
{
	STRICT_LOCKED;

	datagrams_for_a_loss = datagrams;
}

/* The receiver drops what has the wrong Q_Key, and the sender sees nothing of that. */
void strict_maybe_lose(const struct strict_qp *qp, struct ibv_send_wr *wr)
{
	if (qp->qp->qp_type == IBV_QPT_UD &&
	    (goes_unheard(qp) || strict_find(STRICT_STALE_AH, (uintptr_t)wr->wr.ud.ah) ||
	     (datagrams_for_a_loss && by_chance(datagrams_for_a_loss))))
		wr->wr.ud.remote_qkey ^= 1;
}

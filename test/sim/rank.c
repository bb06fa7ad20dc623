/* SPDX-License-Identifier: BSD-2-Clause */
/* The program of a rank: what it opens, and the operations that it posts. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "ledger.h"

#define WINDOW_SIZE (64 * WEFT_MIB)
#define LONGEST (300 * WEFT_KIB)
#define ANY_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE | FI_SEND | FI_RECV | FI_READ | FI_WRITE)
#define ORDERS (FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_WAW | FI_ORDER_RAW)

struct receive {
	bool is_receive;
	size_t number;
	struct fid_mr *mr;
	char bytes[];
};

struct rank *ranks[MOST_RANKS];

static struct fid_mr *register_memory(struct rank *rank, void *bytes, size_t length,
				      uint64_t access)
{
	static uint64_t keys;
	struct fid_mr *mr;

	MUST(fi_mr_reg(rank->process.domain, bytes, length, access, 0, ++keys, 0, &mr, NULL));
	return mr;
}

/* Without a descriptor, a long buffer is copied. */
static struct fid_mr *maybe_register(struct rank *rank, void *bytes, size_t length)
{
	return length > WEFT_INJECT_SIZE && !one_in(3)
		       ? register_memory(rank, bytes, length,
					 FI_SEND | FI_RECV | FI_READ | FI_WRITE)
		       : NULL;
}

static void *descriptor_of(struct fid_mr *mr)
{
	return mr ? fi_mr_desc(mr) : NULL;
}

static void forget(struct rank *rank, struct fid_mr *mr)
{
	for (size_t i = 0; mr && i < rank->mr_count; i++)
		if (rank->mrs[i] == mr)
			rank->mrs[i] = rank->mrs[--rank->mr_count];
	if (mr)
		MUST(fi_close(&mr->fid));
}

static struct fid_mr *remember(struct rank *rank, struct fid_mr *mr)
{
	if (mr)
		rank->mrs[rank->mr_count++] = mr;
	return mr;
}

static size_t longest(void)
{
	return plan.rail_count > 1 || plan.path_count > 1 || hosts_have_sockets ? LONGEST : 70000;
}

void rank_post_receives(struct rank *rank, size_t count)
{
	process_enter(&rank->process);
	for (; rank->receives_pending < count; rank->receives_pending++) {
		struct receive *receive = malloc(sizeof(*receive) + longest());

		REQUIRE(receive, "out of memory");
		*receive = (struct receive){
			true, rank->receives_posted++,
			remember(rank, maybe_register(rank, receive->bytes, longest()))};
		MUST(fi_trecv(rank->ep, receive->bytes, longest(), descriptor_of(receive->mr),
			      FI_ADDR_UNSPEC, 0, UINT64_MAX, receive));
	}
	process_leave(&rank->process);
}

static void on_entry(struct process *process, const struct fi_cq_err_entry *entry)
{
	struct rank *rank = WEFT_CONTAINER(process, struct rank, process);
	struct operation *operation = entry->op_context;
	struct receive *receive = entry->op_context;

	if (!operation) {
		ledger_on_anonymous_error(rank, entry);
	} else if (!operation->is_receive) {
		ledger_on_report(operation, entry->err, entry->prov_errno);
		forget(rank, operation->mr);
		memset(operation->buffer, 0, operation->length);
	} else {
		ledger_on_message(rank, receive->number, entry, receive->bytes);
		forget(rank, receive->mr);
		free(receive);
		rank->receives_pending--;
		rank_post_receives(rank, rank->receives_wanted);
	}
}

static void open_window(struct rank *rank, struct window *window, size_t size)
{
	if (!window->bytes)
		window->bytes = mmap(NULL, size, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	window->mr = register_memory(rank, window->bytes, size, ANY_ACCESS);
	window->key = fi_mr_key(window->mr);
}

static bool has_rdma(unsigned number)
{
	return plan.fitting == ALL_HAVE_RDMA || (plan.fitting == SOME_HAVE_RDMA && number % 2);
}

void rank_start(unsigned number)
{
	struct rank *rank = allocate(sizeof(*rank));

	rank->number = number;
	rank->is_successor = ranks[number];
	rank->receives_wanted = plan.mix == ONLY_SHORT_SENDS ? 1 : below(3);
	rank->process.on_entry = on_entry;
	ranks[number] = rank;
	process_start(&rank->process,
		      (struct process_options){.host = number,
					       .rail_count = has_rdma(number) ? plan.rail_count : 0,
					       .order = plan.is_ordered ? ORDERS : FI_ORDER_SAS,
					       .has_provider_keys = plan.has_provider_keys,
					       .tells_psn = plan.tells_psn});
	rank->ep = process_open_endpoint(&rank->process, PORT);
	for (unsigned peer = 0; peer < plan.rank_count; peer++) {
		struct sockaddr_in address = address_of(peer, PORT);

		MUST(fi_av_insert(rank->process.av, &address, 1, NULL, 0, NULL) != 1);
	}
	open_window(rank, &rank->window, WINDOW_SIZE);
	open_window(rank, &rank->fleeting, WEFT_KIB);
	rank_post_receives(rank, rank->receives_wanted);
}

void rank_replace_region(struct rank *rank)
{
	process_enter(&rank->process);
	trace("rank %u replaces a region", rank->number);
	MUST(fi_close(&rank->fleeting.mr->fid));
	open_window(rank, &rank->fleeting, WEFT_KIB);
	process_leave(&rank->process);
}

void rank_bind_counter(struct rank *rank)
{
	if (rank->counter)
		return;
	process_enter(&rank->process);
	MUST(fi_cntr_open(rank->process.domain, &(struct fi_cntr_attr){0}, &rank->counter, NULL));
	MUST(fi_mr_bind(rank->window.mr, &rank->counter->fid, FI_REMOTE_WRITE));
	process_leave(&rank->process);
}

void rank_close(struct rank *rank)
{
	struct fid_ep *ep = rank->ep;

	trace("rank %u closes", rank->number);
	process_set_activity(&rank->process, INSIDE_WEFT);
	process_enter(&rank->process);
	rank->ep = NULL;
	MUST(fi_close(&ep->fid));
	while (rank->mr_count)
		forget(rank, *rank->mrs);
	MUST(fi_close(&rank->window.mr->fid) || fi_close(&rank->fleeting.mr->fid));
	if (rank->counter)
		MUST(fi_close(&rank->counter->fid));
	process_end(&rank->process);
}

static enum kind choose_kind(void)
{
	static const enum kind kinds[] = {WRITE, WRITE, WRITE, READ, STALE_READ, ATOMIC,
					  SEND,	 SEND,	SEND,  SEND, SEND,	 SEND};

	if (plan.mix == ONLY_SHORT_SENDS)
		return SEND;
	return kinds[below(plan.mix == ONLY_DIRECT ? 5 : WEFT_COUNT(kinds))];
}

static size_t choose_length(enum kind kind)
{
	const size_t lengths[] = {8, 8, 8, 100, 3000, 3000, 20000, 20000, 40000, longest()};

	if (kind == ATOMIC || kind == STALE_READ)
		return 8;
	return lengths[below(plan.mix == ONLY_SHORT_SENDS ? 6 : WEFT_COUNT(lengths))];
}

static uint64_t choose_flags(const struct operation *operation)
{
	static const uint64_t levels[] = {0, 0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE};
	bool may_inject = operation->kind < READ && operation->length <= WEFT_INJECT_SIZE;

	if (may_inject && one_in(operation->kind == SEND ? 2 : 5))
		return FI_INJECT;
	if (plan.mix != EVERYTHING)
		return 0;
	return (plan.has_fences && one_in(4) ? FI_FENCE : 0) |
	       (operation->kind == SEND ? levels[below(WEFT_COUNT(levels))] : 0);
}

static ssize_t post_send(struct operation *send, void *descriptor)
{
	struct fi_msg_tagged message = {.msg_iov = &(struct iovec){send->buffer, send->length},
					.desc = &descriptor,
					.iov_count = 1,
					.addr = send->to->number,
					.tag = send->id,
					.context = send};

	return send->flags & FI_INJECT ? fi_tinject(send->from->ep, send->buffer, send->length,
						    message.addr, send->id)
				       : fi_tsendmsg(send->from->ep, &message, send->flags);
}

static ssize_t post_atomic(struct operation *add, struct fi_rma_iov place)
{
	static const uint64_t one = 1;
	struct fi_msg_atomic message = {.msg_iov = &(struct fi_ioc){(void *)&one, 1},
					.iov_count = 1,
					.addr = add->to->number,
					.rma_iov = &(struct fi_rma_ioc){place.addr, 1, place.key},
					.rma_iov_count = 1,
					.datatype = FI_UINT64,
					.op = FI_SUM,
					.context = add};

	return add->flags & FI_INJECT ? fi_inject_atomic(add->from->ep, &one, 1, message.addr,
							 place.addr, place.key, FI_UINT64, FI_SUM)
				      : fi_atomicmsg(add->from->ep, &message, add->flags);
}

static struct fi_rma_iov take_place(struct operation *access)
{
	struct window *window =
		access->kind == STALE_READ ? &access->to->fleeting : &access->to->window;
	uint64_t *stale_key = &access->from->stale_keys[access->to->number];

	access->place = window->bytes + window->used;
	if (access->kind == READ)
		memset(access->place, pattern_of(access), access->length);
	if (access->kind != STALE_READ)
		window->used += weft_align_up(access->length, sizeof(uint64_t));
	else if (!*stale_key || one_in(3))
		*stale_key = window->key;
	access->key = access->kind == STALE_READ ? *stale_key : window->key;
	return (struct fi_rma_iov){(uintptr_t)access->place -
					   (plan.has_provider_keys ? 0 : (uintptr_t)window->bytes),
				   access->length, access->key};
}

static ssize_t post_access(struct operation *access, void *descriptor)
{
	struct fi_rma_iov place = take_place(access);
	struct fid_ep *ep = access->from->ep;
	struct fi_msg_rma message = {.msg_iov = &(struct iovec){access->buffer, access->length},
				     .desc = &descriptor,
				     .iov_count = 1,
				     .addr = access->to->number,
				     .rma_iov = &place,
				     .rma_iov_count = 1,
				     .context = access};

	if (access->kind == ATOMIC)
		return post_atomic(access, place);
	if (access->kind != WRITE)
		return fi_readmsg(ep, &message, access->flags);
	return access->flags & FI_INJECT ? fi_inject_write(ep, access->buffer, access->length,
							   message.addr, place.addr, place.key)
					 : fi_writemsg(ep, &message, access->flags);
}

/* Half of all goes to one peer, so that sessions see bursts. */
void rank_post_operation(struct rank *rank)
{
	static const char *const names[] = {"send", "write", "atomic", "read", "stale read"};
	unsigned distance = one_in(2) ? 1 : (unsigned)between(1, plan.rank_count - 1);
	struct operation *operation =
		ledger_add(rank, ranks[(rank->number + distance) % plan.rank_count], choose_kind());

	process_enter(&rank->process);
	operation->length = choose_length(operation->kind);
	operation->flags = choose_flags(operation);
	operation->buffer = allocate(operation->length);
	if (operation->kind < READ)
		memset(operation->buffer, pattern_of(operation), operation->length);
	operation->mr = remember(rank, maybe_register(rank, operation->buffer, operation->length));
	trace("operation %u: rank %u to rank %u, %s of %zu bytes, %s", operation->id, rank->number,
	      operation->to->number, names[operation->kind], operation->length,
	      fi_tostr(&operation->flags, FI_TYPE_OP_FLAGS));
	MUST((operation->kind == SEND ? post_send : post_access)(operation,
								 descriptor_of(operation->mr)));
	if (operation->flags & FI_INJECT)
		ledger_on_report(operation, 0, 0);
	process_leave(&rank->process);
}

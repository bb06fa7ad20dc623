/* SPDX-License-Identifier: BSD-2-Clause */
#include "process.h"

#include <arpa/inet.h>
#include <rdma/fi_cm.h>
#include <stdlib.h>

#include "sockets.h"
#include "weft/base/agent.h"
#include "weft/worker/domain.h"

#define AGENTS_GRACE (2 * MS)
#define ALARM (700 * US)
#define SPINNING_INTERVAL (50 * US)

struct fi_provider *fi_prov_ini(void);

static struct fi_provider *provider;
static struct process *running[MOST_HOSTS];

void processes_prepare(void)
{
	setenv("FI_WEFT_TRANSPORTS", hosts_have_sockets ? "verbs,tcp" : "verbs", 1);
	setenv("FI_WEFT_MONITOR", "no", 1);
	setenv("FI_WEFT_FOLLOW_REGIONS", "no", 1);
	provider = fi_prov_ini();
}

struct sockaddr_in address_of(unsigned host, uint16_t port)
{
	return (struct sockaddr_in){.sin_family = AF_INET,
				    .sin_port = htons(port),
				    .sin_addr.s_addr = htonl(10U << 24 | (host + 1))};
}

static struct process *current(void)
{
	return running[current_host->number];
}

static bool is_timer_due(const struct weft_loop *loop)
{
	return loop->timer_due_ms <= weft_clock_ms();
}

static bool serve_timer(WEFT_UNUSED struct weft_watch *watch, WEFT_UNUSED void *event)
{
	current()->loop->timer_due_ms = WEFT_NEVER;
	return false;
}

static bool has_event(struct process *process)
{
	return is_timer_due(process->loop) || host_next_watch(process->host) ||
	       host_next_socket_watch(process->host, false);
}

/* The linker hands us weft's calls of these. The agent's thread is what `take_turn` imitates. */
struct weft_watch *sim_poller_next(struct weft_poller *poller) __asm__("__wrap_weft_poller_next");
int sim_agent_join(struct weft_loop *loop) __asm__("__wrap_weft_agent_join");
int sim_open_alarm(void) __asm__("__wrap_weft_agent_open_alarm");
void sim_set_alarm(struct weft_loop *loop) __asm__("__wrap_weft_agent_set_alarm");

struct weft_watch *sim_poller_next(struct weft_poller *poller)
{
	static struct weft_watch timer = {.serve = serve_timer};
	struct weft_loop *loop = WEFT_CONTAINER(poller, struct weft_loop, poller);

	/* Others have run while this one waited inside a call. */
	for (unsigned host = 0; current()->loop != loop; host++)
		if (running[host])
			process_enter(running[host]);
	struct weft_watch *watch = is_timer_due(loop) ? &timer : host_next_watch(current_host);
	return watch ? watch : host_next_socket_watch(current_host, true);
}

int sim_agent_join(struct weft_loop *loop)
{
	current()->loop = loop;
	current_host->epoll = loop->poller.fd;
	return 0;
}

static void read_entries(struct process *process)
{
	struct fi_cq_err_entry entry;
	ssize_t count;

	do {
		entry = (struct fi_cq_err_entry){0};
		count = fi_cq_read(process->cq, &entry, 1);
		if (count == -FI_EAVAIL)
			count = fi_cq_readerr(process->cq, &entry, 0);
		entry.prov_errno &= UINT8_MAX; /* The cause. */
		if (count == 1)
			process->on_entry(process, &entry);
	} while (count == 1);
}

/* Returns whether it may sleep. */
static bool poll_once(struct process *process)
{
	struct weft_worker *worker = WEFT_CONTAINER(process->loop, struct weft_worker, loop);

	read_entries(process);
	weft_worker_enter(worker);
	bool is_idle = weft_worker_arm(worker, &process->subscription) &&
		       !WEFT_CONTAINER(process->cq, struct weft_cq, fid)->count;
	weft_worker_leave(worker);
	return is_idle;
}

static bool is_agent_called(struct process *process)
{
	struct weft_agency *agency = &process->loop->agency;

	return !weft_waitq_has(&agency->waitq, agency->waiter) || agency->is_holding ||
	       ((agency->is_vigilant || agency->is_summoned) && has_event(process));
}

static void attend(struct process *process)
{
	struct weft_loop *loop = process->loop;
	struct weft_agency *agency = &loop->agency;

	weft_lock_acquire(&loop->lock);
	weft_list_remove(&agency->subscription.node);
	weft_waitq_add(&agency->waitq, agency->waiter);
	if (!agency->attend(loop))
		weft_waitq_wake(&agency->waitq);
	agency->is_summoned = weft_agent_is_needed(loop);
	weft_lock_release(&loop->lock);
}

static void take_turn(void *subject);

static void give_turn(struct process *process, uint64_t delay_ns)
{
	if (sim_now_ns + delay_ns >= process->turn_at_ns)
		return;
	process->turn_at_ns = sim_now_ns + delay_ns;
	after(delay_ns, take_turn, process);
}

int sim_open_alarm(void)
{
	return 0;
}

void sim_set_alarm(struct weft_loop *loop)
{
	loop->agency.is_holding = true;
	give_turn(current(), ALARM);
}

static void plan_turn(struct process *process, bool is_busy)
{
	uint64_t due_ms = process->loop->timer_due_ms;

	if (is_busy)
		give_turn(process, process->activity == POLLING ? SPINNING_INTERVAL : AGENTS_GRACE);
	else if (due_ms != WEFT_NEVER && !is_timer_due(process->loop))
		give_turn(process, due_ms * MS - sim_now_ns);
}

static void take_turn(void *subject)
{
	struct process *process = subject;

	if (sim_now_ns < process->turn_at_ns)
		return;
	process->turn_at_ns = WEFT_NEVER;
	process_enter(process);
	if (process->activity == POLLING) {
		bool is_idle = poll_once(process);

		plan_turn(process, !is_idle || has_event(process));
	} else if (process->activity == COMPUTING) {
		if (is_agent_called(process))
			attend(process);
		plan_turn(process, is_agent_called(process));
	}
}

static void wake(struct host *host)
{
	struct process *process = running[host->number];

	if (host->is_dead)
		host_bury_events(host);
	else
		give_turn(process,
			  process->activity == POLLING ? between(US, 200 * US) : AGENTS_GRACE);
}

void process_enter(struct process *process)
{
	current_host = process->host;
	speaker = current_host->number;
}

void process_leave(struct process *process)
{
	wake(process->host);
}

void process_set_activity(struct process *process, enum activity activity)
{
	process->activity = activity;
	weft_list_remove(&process->subscription.node);
	wake(process->host);
}

static struct fi_info *find_info(struct process_options options)
{
	struct fi_info *hints = fi_allocinfo(), *info;

	hints->caps = FI_TAGGED | FI_DIRECTED_RECV | FI_RMA | FI_ATOMIC | FI_FENCE;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = options.order;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode =
		FI_MR_ALLOCATED |
		(options.has_provider_keys ? FI_MR_PROV_KEY | FI_MR_VIRT_ADDR : 0);
	hints->fabric_attr->prov_name = strdup("weft");
	MUST(provider->getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	info->fabric_attr->api_version = FI_VERSION(1, 17);
	fi_freeinfo(hints);
	return info;
}

void process_start(struct process *process, struct process_options options)
{
	process->host = host_start(options.host, options.rail_count, wake);
	process->host->tells_psn = options.tells_psn;
	process->turn_at_ns = WEFT_NEVER;
	running[options.host] = process;
	weft_waitq_init(&process->waitq);
	process->subscription.waitq = &process->waitq;
	weft_list_init(&process->subscription.node);
	process->info = find_info(options);
	MUST(provider->fabric(process->info->fabric_attr, &process->fabric, NULL));
	process->fabric->api_version = FI_VERSION(1, 17);
	MUST(fi_domain(process->fabric, process->info, &process->domain, NULL));
	MUST(fi_av_open(process->domain, &(struct fi_av_attr){0}, &process->av, NULL));
	MUST(fi_cq_open(process->domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED},
			&process->cq, NULL));
	wake(process->host);
}

struct fid_ep *process_open_endpoint(struct process *process, uint16_t port)
{
	struct sockaddr_in address = address_of(process->host->number, port);
	struct fid_ep *ep;

	process_enter(process);
	MUST(fi_endpoint(process->domain, process->info, &ep, NULL));
	MUST(fi_setname(&ep->fid, &address, sizeof(address)));
	MUST(fi_ep_bind(ep, &process->av->fid, 0));
	MUST(fi_ep_bind(ep, &process->cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(ep));
	return ep;
}

void process_kill(struct process *process)
{
	process->activity = ENDED;
	host_kill(process->host);
	host_close_sockets(process->host);
}

void process_end(struct process *process)
{
	process_enter(process);
	MUST(fi_close(&process->cq->fid));
	MUST(fi_close(&process->av->fid));
	MUST(fi_close(&process->domain->fid));
	process->loop = NULL;
	process_kill(process);
}

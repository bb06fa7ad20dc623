/* SPDX-License-Identifier: BSD-2-Clause */
/* Control calls, which any thread may make at any time, also under FI_THREAD_DOMAIN. */
#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>

#include "../support/window.h"

SUITE(control);

#define THREADS 2

static atomic_uint running;

static unsigned rounds(void)
{
	return over_verbs() ? 200 : 10000;
}

static void register_and_close(char *bytes, uint64_t key)
{
	struct fid_mr *mrs[4];

	for (size_t i = 0; i < COUNT(mrs); i++)
		OK(fi_mr_reg(b.domain, bytes, KIB, READ_WRITE | FI_SEND, 0, key + i, 0, &mrs[i],
			     NULL));
	for (size_t i = 0; i < COUNT(mrs); i++)
		OK(fi_close(&mrs[i]->fid));
}

static void insert_and_remove(uint16_t port)
{
	struct name name = name_of(&a.ep->fid);
	fi_addr_t address;

	memcpy(name.bytes + offsetof(struct sockaddr_in, sin_port), &port, sizeof(port));
	address = insert_name(&b, name);
	OK(fi_av_remove(b.av, &address, 1, 0));
}

static void open_and_close_an_endpoint(void)
{
	struct node own = {.domain = b.domain, .info = b.info, .av = b.av};

	OK(fi_cq_open(b.domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_FD}, &own.tx, NULL));
	own.rx = own.tx;
	open_endpoint(&own, NULL);
	OK(fi_close(&own.ep->fid));
	OK(fi_close(&own.tx->fid));
}

static void *make_control_calls(void *number)
{
	char *bytes = blank(KIB);

	for (unsigned round = 0; round < rounds(); round++) {
		register_and_close(bytes, 100 * (uintptr_t)number);
		insert_and_remove(htons((uint16_t)(uintptr_t)number));
		if (round % 50 == 0)
			open_and_close_an_endpoint();
	}
	running--;
	return NULL;
}

Test(control, threads_make_them_beside_each_other_and_beside_transfers)
{
	FOR_BOTH_KEYS(.threading = FI_THREAD_DOMAIN) {
		struct window window = open_window(blank(64), 64, READ_WRITE);
		char *out = blank(64);
		pthread_t threads[THREADS];

		running = THREADS;
		for (uintptr_t i = 0; i < THREADS; i++)
			OK(pthread_create(&threads[i], NULL, make_control_calls, (void *)(i + 1)));
		for (unsigned seed = 0; running; seed++) {
			fill(out, 64, seed);
			post_rma(out, 64, window, 0, FI_WRITE);
			expect_entry(a.tx);
			expect_pattern(window.bytes, 64, seed);
			await_arrival(&b, &a);
		}
		for (size_t i = 0; i < THREADS; i++)
			OK(pthread_join(threads[i], NULL));
		expect_transport(b.ep);
	}
}

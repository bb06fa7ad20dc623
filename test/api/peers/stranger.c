/* SPDX-License-Identifier: BSD-2-Clause */
/* Who gets in. Nodes a and b are a job, and the stranger calls b. */
#include <netinet/in.h>
#include <stdio.h>
#include <sys/un.h>

#include "../support/ledger.h"
#include "../support/remote.h"
#include "../support/tap.h"

SUITE(stranger);

static struct node stranger;
static struct window window;
static char inbox[8];

/* Over verbs, the body runs by rdma_cm and by UD. */
#define FOR_EACH_SETUP()                                                                    \
	for (int setup_ = 0; setup_ <= (over_verbs() && !over_iwarp()) &&                   \
			     !setenv("FI_WEFT_VERBS_UD_SETUP", setup_ ? "yes" : "auto", 1); \
	     close_all(), setup_++)

static struct name with_wrong_secret(struct name name)
{
	if (name.length > LONG_SECRET_AT)
		name.bytes[LONG_SECRET_AT + 15] ^= 1;
	else
		*short_secret_of(&name) ^= 1;
	return name;
}

static void open_job(struct options options)
{
	options.caps = REMOTE_CAPS;
	options.mr_mode = PROVIDER_KEYS;
	open_strangers(options);
	open_node(&stranger, options);
	target = &b;
	window = open_window(patterned(KIB, 1), KIB, READ_WRITE);
	OK(fi_recv(b.ep, inbox, sizeof(inbox), NULL, FI_ADDR_UNSPEC, inbox));
}

static void expect_denial(void)
{
	struct fi_cq_err_entry error = expect_error(stranger.tx, FI_EACCES);

	cr_assert(strstr(fi_cq_strerror(stranger.tx, error.prov_errno, error.err_data, NULL, 0),
			 "FI_WEFT_ADMIT_ALL"));
}

/* It has even the window's key. */
static void expect_to_stay_out(struct name name)
{
	fi_addr_t address = insert_name(&stranger, name);
	char *loot = blank(KIB);

	OK(fi_send(stranger.ep, "strange", 8, NULL, address, &stranger));
	expect_denial();
	OK(fi_read(stranger.ep, loot, KIB, NULL, address, window.address, window.key, &stranger));
	expect_denial();
	OK(fi_write(stranger.ep, loot, KIB, NULL, address, window.address, window.key, &stranger));
	expect_denial();
	expect_blank(loot, KIB);
	OK(fi_av_remove(stranger.av, &address, 1, 0));
}

static void expect_job_unharmed(void)
{
	expect_pattern(window.bytes, KIB, 1);
	OK(fi_inject(a.ep, "rightful", 8, a.peer));
	cr_assert_eq(expect_entry(b.rx).op_context, inbox);
	cr_assert_arr_eq(inbox, "rightful", 8);
	expect_round_trip(window, KIB, 2);
	expect_connections(a.ep, 1);
	expect_connections(b.ep, 1);
	EXPECT_RESULT(stats_of(b.ep).reconnections, 0);
}

Test(stranger, with_only_the_port_or_a_wrong_secret_delivers_and_reads_nothing)
{
	use_default_log_level();
	for (int as_mpi = 0; as_mpi < 2; as_mpi++) {
		FOR_EACH_SETUP()
		{
			open_job((struct options){.as_mpi = as_mpi});
			expect_to_stay_out(without_secret(name_of(&b.ep->fid)));
			await_arrival(&a, &b);
			expect_to_stay_out(with_wrong_secret(name_of(&b.ep->fid)));
			expect_job_unharmed();
		}
	}
	EXPECT_RESULT(LOGGED("refusing a request", "FI_WEFT_ADMIT_ALL"), 1);
	EXPECT_RESULT(LOGGED("communication with", "FI_WEFT_ADMIT_ALL"), 1);
}

static struct hello recorded[2]; /* A knock, and a request. */
static unsigned calls;

static bool is_call(const struct hello *hello)
{
	return !hello->reason && (hello->service == SERVICE_KNOCK || hello->has_proof);
}

static void record(struct hello *hello)
{
	if (!is_call(hello))
		return;
	/* Over UD, the tap also sees them arrive. */
	calls += memcmp(hello, &recorded[hello->has_proof], sizeof(*hello)) != 0;
	recorded[hello->has_proof] = *hello;
}

static void repeat(struct hello *hello)
{
	calls += is_call(hello);
	if (is_call(hello))
		*hello = recorded[hello->has_proof];
}

Test(stranger, that_repeats_a_handshake_is_asked_again_for_ever)
{
	setenv("FI_WEFT_LINGER", "0", 1);
	FOR_EACH_SETUP()
	{
		open_job((struct options){0});
		calls = 0;
		tap_hellos(record);
		await_arrival(&a, &b);
		cr_assert(recorded[1].has_proof);
		cr_assert_eq(calls, 2, "first contact took %u calls", calls);

		tap_hellos(repeat);
		stranger.peer = insert_name(&stranger, with_wrong_secret(name_of(&b.ep->fid)));
		OK(fi_send(stranger.ep, "strange", 8, NULL, stranger.peer, &stranger));
		AWAIT(calls >= 16);
		expect_connections(stranger.ep, 0);
		close_node(&stranger);
		expect_job_unharmed();
	}
}

Test(stranger, many_leave_nothing_behind_and_keep_no_peer_out)
{
	enum {
		CROWD = 40
	};
	struct fid_ep *crowd[CROWD];

	FOR_EACH_SETUP()
	{
		open_job((struct options){0});
		fi_addr_t guessed = insert_name(&stranger, with_wrong_secret(name_of(&b.ep->fid)));
		fi_addr_t bare = insert_name(&stranger, without_secret(name_of(&b.ep->fid)));

		for (int i = 0; i < CROWD; i++) {
			crowd[i] = stranger.ep;
			OK(fi_send(stranger.ep, "strange", 8, NULL, i % 8 ? bare : guessed,
				   &stranger));
			open_endpoint(&stranger, NULL);
		}
		await_arrival(&a, &b);
		uint64_t before = stats_of(b.ep).pool_bytes_in_use;
		for (int i = 0; i < CROWD; i++)
			cr_assert_eq(expect_error(stranger.tx, FI_EACCES).op_context, &stranger);
		cr_assert_leq(stats_of(b.ep).pool_bytes_in_use, before);
		for (int i = 0; i < CROWD; i++)
			OK(fi_close(&crowd[i]->fid));
		expect_job_unharmed();
	}
}

Test(stranger, over_shm_those_that_say_nothing_hold_only_so_many_descriptors)
{
	enum {
		CROWD = 300,
		MOST_KEPT = 128
	};
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	char port[8];

	open_job((struct options){0});
	port_of(name_of(&b.ep->fid), port);
	int length = sprintf(address.sun_path + 1, "weft/rdm/127.0.0.1:%s", port);
	await_arrival(&a, &b);
	size_t before = open_descriptors();
	for (int i = 0; i < CROWD; i++)
		OK(connect(socket(AF_UNIX, SOCK_SEQPACKET, 0), (struct sockaddr *)&address,
			   offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length));
	stranger.peer = introduce(&stranger, &b);
	await_arrival(&stranger, &b);
	cr_assert_leq(open_descriptors(), before + CROWD + MOST_KEPT + 8);
}

/* In a request over UD, the sender's IP lies this far before the hello. */
#define SENDER_BEFORE_HELLO 68

static const uint8_t absent_net[] = {203, 0, 113};
static void *(*real_create_ah)(void *pd, const uint8_t *gid);
static _Atomic unsigned searches, forgeries;

/* Its attributes start with the GID. The kernel would look for a second before it failed. */
static void *create_ah(void *pd, const uint8_t *gid)
{
	if (memcmp(gid + 12, absent_net, sizeof(absent_net)) != 0)
		return real_create_ah(pd, gid);
	searches++;
	errno = ETIMEDOUT;
	return NULL;
}

static _Thread_local bool is_forging;

static void forge_sender(struct hello *hello)
{
	uint8_t *ip = (uint8_t *)hello - SENDER_BEFORE_HELLO;

	if (!is_forging)
		return;
	memcpy(ip, absent_net, sizeof(absent_net));
	ip[3] = (uint8_t)++forgeries;
}

Test(stranger, over_verbs_forged_senders_do_not_keep_the_handshakes_waiting)
{
	struct fid_ep *crowd[10];

	setenv("FI_WEFT_VERBS_UD_SETUP", "yes", 1);
	setenv("FI_WEFT_LINGER", "0", 1);
	real_create_ah = redirect("ibv_create_ah", create_ah);
	open_job((struct options){0});
	fi_addr_t bare = insert_name(&stranger, without_secret(name_of(&b.ep->fid)));
	tap_hellos(forge_sender);
	for (size_t i = 0; i < COUNT(crowd); i++) {
		crowd[i] = stranger.ep;
		is_forging = true;
		OK(fi_send(stranger.ep, "strange", 8, NULL, bare, &stranger));
		is_forging = false;
		open_endpoint(&stranger, NULL);
	}
	AWAIT(searches);
	expect_job_unharmed();
	EXPECT_RESULT(searches, 1);
	for (size_t i = 0; i < COUNT(crowd); i++)
		OK(fi_close(&crowd[i]->fid));
}

Test(stranger, a_datagram_endpoint_asks_only_for_the_job_key)
{
	struct options options = {.type = FI_EP_DGRAM, .auth_key = "our job"};

	open_pair(options);
	struct name name = name_of(&b.ep->fid);
	cr_assert_arr_eq(name.bytes, without_secret(name).bytes, name.length);
	options.auth_key = "our jog";
	open_node(&stranger, options);
	OK(fi_send(stranger.ep, NULL, 0, NULL, insert_name(&stranger, name), &stranger));
	expect_error(stranger.tx, FI_EACCES);
}

Test(stranger, gets_in_where_the_program_has_chosen_the_address_or_admits_all)
{
	char port[8];

	FOR_EACH_SETUP()
	{
		open_node(&a, (struct options){0});
		setenv("FI_WEFT_ADMIT_ALL", " Yes", 1);
		open_node(&b, (struct options){0});
		unsetenv("FI_WEFT_ADMIT_ALL");
		a.peer = insert_name(&a, without_secret(name_of(&b.ep->fid)));
		await_arrival(&a, &b);

		port_of(name_of(&b.ep->fid), port);
		close_all();
		open_node(&b, (struct options){.port = port});
		open_node(&a, (struct options){0});
		a.peer = insert_name(&a, with_wrong_secret(name_of(&b.ep->fid)));
		await_arrival(&a, &b);
	}
}

Test(stranger, with_the_name_but_another_job_key_stays_out)
{
	FOR_EACH_SETUP()
	{
		open_strangers((struct options){.auth_key = "our job"});
		open_node(&stranger, (struct options){.auth_key = "our jog"});
		OK(fi_send(stranger.ep, NULL, 0, NULL, introduce(&stranger, &b), &stranger));
		expect_error(stranger.tx, FI_EACCES);
		await_arrival(&a, &b);
		expect_connections(b.ep, 1);
	}
}

/* The server learns of its client only from the message, and then loses the connection. */
Test(stranger, a_peer_that_was_admitted_can_be_answered_without_its_name)
{
	struct options options = {.caps = FI_MSG | FI_TAGGED | FI_SOURCE | FI_SOURCE_ERR};
	struct fid_ep *first;

	open_node(&a, (struct options){0});
	open_node(&b, options);
	a.peer = introduce(&a, &b);
	OK(fi_recv(b.ep, NULL, 0, NULL, 0, inbox));
	OK(fi_inject(a.ep, NULL, 0, a.peer));
	struct fi_cq_err_entry error = expect_error(b.rx, FI_EADDRNOTAVAIL);
	cr_assert_arr_neq(error.err_data, name_of(&a.ep->fid).bytes, error.err_data_size);
	EXPECT_RESULT(fi_av_insert(b.av, error.err_data, 1, &b.peer, 0, NULL), 1);
	await_arrival(&b, &a);

	struct name name = name_of(&b.ep->fid);
	first = b.ep;
	OK(fi_endpoint(b.domain, b.info, &b.ep, NULL));
	OK(fi_close(&first->fid));
	OK(fi_setname(&b.ep->fid, name.bytes, name.length));
	OK(fi_ep_bind(b.ep, &b.av->fid, 0));
	OK(fi_ep_bind(b.ep, &b.tx->fid, FI_TRANSMIT));
	OK(fi_ep_bind(b.ep, &b.rx->fid, FI_RECV));
	OK(fi_enable(b.ep));
	await_arrival(&b, &a);
	expect_connections(a.ep, 2);
}

static void expect_string_to_admit(bool as_mpi)
{
	struct fi_info *hints = hints_for((struct options){.as_mpi = as_mpi}), *info;
	char text[128];

	open_strangers((struct options){.as_mpi = as_mpi});
	struct name name = name_of(&b.ep->fid);
	fi_av_straddr(a.av, name.bytes, text, &(size_t){sizeof(text)});
	OK(fi_av_remove(a.av, &a.peer, 1, 0));
	OK(fi_getinfo(api_version(), text, NULL, 0, hints, &info));
	cr_assert(info->dest_addrlen == name.length &&
		  !memcmp(info->dest_addr, name.bytes, name.length));
	EXPECT_RESULT(fi_av_insertsvc(a.av, text, NULL, &a.peer, 0, NULL), 1);
	await_arrival(&a, &b);

	/* These are refused with a message. */
	char *secret = strstr(text, "secret=") + strlen("secret=");
	*text = 'x';
	EXPECT_RESULT(fi_av_insertsvc(a.av, text, NULL, NULL, 0, NULL), 0);
	EXPECT_RESULT(fi_av_insertsvc(a.av, strstr(text, "://") + 3, "7", NULL, 0, NULL), 0);
	secret[5] = '\0';
	EXPECT_RESULT(LOGGED(secret), 0);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

Test(stranger, a_string_and_an_info_keep_the_secret_and_the_log_does_not)
{
	for (int as_mpi = 0; as_mpi < 2; as_mpi++)
		FOR_EACH_SETUP()
	expect_string_to_admit(as_mpi);
}

Test(stranger, an_mpi_has_long_names_unless_it_asks_for_socket_addresses)
{
	struct fi_info *hints = hints_for((struct options){.as_mpi = true}), *info;

	open_pair((struct options){.as_mpi = true});
	EXPECT_RESULT(a.info->addr_format, FI_WEFT_ADDR_LONG);
	EXPECT_RESULT(name_of(&a.ep->fid).length,
		      ((struct sockaddr *)a.info->src_addr)->sa_family == AF_INET ? 48 : 64);
	hints->addr_format = FI_SOCKADDR;
	OK(fi_getinfo(api_version(), NULL, NULL, 0, hints, &info));
	open_node(&stranger, (struct options){.info = info});
	cr_assert_leq(name_of(&stranger.ep->fid).length, sizeof(struct sockaddr_in6));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

ACLOCAL_AMFLAGS = -I build-aux/m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include \
	$(FABRIC_CFLAGS) $(IBVERBS_CFLAGS) $(RDMACM_CFLAGS) $(NL_CFLAGS) $(NL_ROUTE_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -Wall -Wextra -Wshadow -Wmissing-prototypes \
	$(WEFT_CFLAGS)

# All but the entry point, so that the unit tests can link it too.
noinst_LTLIBRARIES = libweft.la
libweft_la_CFLAGS = $(AM_CFLAGS) $(LTO_CFLAGS)
libweft_la_LIBADD = $(FABRIC_LIBS) $(RDMACM_LIBS) $(IBVERBS_LIBS) $(NL_ROUTE_LIBS) $(NL_LIBS) -latomic
libweft_la_SOURCES = \
	include/weft/address.h \
	include/weft/alarm.h \
	include/weft/atomic.h \
	include/weft/cache.h \
	include/weft/clock.h \
	include/weft/compiler.h \
	include/weft/completion.h \
	include/weft/directory.h \
	include/weft/endpoint.h \
	include/weft/engine.h \
	include/weft/events.h \
	include/weft/exposure.h \
	include/weft/hash.h \
	include/weft/link.h \
	include/weft/list.h \
	include/weft/listener.h \
	include/weft/lock.h \
	include/weft/log.h \
	include/weft/monitor.h \
	include/weft/poller.h \
	include/weft/pool.h \
	include/weft/pool_set.h \
	include/weft/port.h \
	include/weft/region.h \
	include/weft/settings.h \
	include/weft/shm.h \
	include/weft/shm_fill.h \
	include/weft/shm_ring.h \
	include/weft/thread.h \
	include/weft/vector.h \
	include/weft/verbs.h \
	prov/api/atomic.c \
	prov/api/attributes.c \
	prov/api/av.c \
	prov/api/bind.c \
	prov/api/cm.c \
	prov/api/collective.c \
	prov/api/connreq.c \
	prov/api/counter.c \
	prov/api/cq.c \
	prov/api/domain.c \
	prov/api/ep.c \
	prov/api/eq.c \
	prov/api/extension.c \
	prov/api/fabric.c \
	prov/api/fid.c \
	prov/api/fid.h \
	prov/api/hints.c \
	prov/api/info.c \
	prov/api/info.h \
	prov/api/mr.c \
	prov/api/msg.c \
	prov/api/objects.h \
	prov/api/options.c \
	prov/api/pep.c \
	prov/api/poll_set.c \
	prov/api/post.c \
	prov/api/post.h \
	prov/api/rma.c \
	prov/api/scalable.c \
	prov/api/shared.c \
	prov/api/tagged.c \
	prov/api/wait.c \
	prov/api/wait.h \
	prov/base/address.c \
	prov/base/alarm.c \
	prov/base/atomic.c \
	prov/base/hash.c \
	prov/base/lock.c \
	prov/base/log.c \
	prov/base/poller.c \
	prov/base/settings.c \
	prov/base/thread.c \
	prov/base/vector.c \
	prov/engine/access.c \
	prov/engine/announce.c \
	prov/engine/answer.c \
	prov/engine/arrival.c \
	prov/engine/arrival.h \
	prov/engine/channel.h \
	prov/engine/completion.c \
	prov/engine/connect.c \
	prov/engine/connection.c \
	prov/engine/contest.c \
	prov/engine/contest.h \
	prov/engine/control.c \
	prov/engine/direct.c \
	prov/engine/directory.c \
	prov/engine/endpoint.c \
	prov/engine/engine.c \
	prov/engine/events.c \
	prov/engine/flow.c \
	prov/engine/keys.c \
	prov/engine/keys.h \
	prov/engine/listener.c \
	prov/engine/match.c \
	prov/engine/match.h \
	prov/engine/message.c \
	prov/engine/outbox.c \
	prov/engine/peer.c \
	prov/engine/peer.h \
	prov/engine/pins.c \
	prov/engine/pins.h \
	prov/engine/posting.c \
	prov/engine/progress.c \
	prov/engine/pull.c \
	prov/engine/pull.h \
	prov/engine/receive.c \
	prov/engine/receive.h \
	prov/engine/request.c \
	prov/engine/send.c \
	prov/engine/send.h \
	prov/engine/serve.c \
	prov/engine/serve.h \
	prov/engine/state.h \
	prov/engine/stats.c \
	prov/engine/teardown.c \
	prov/engine/thread.c \
	prov/engine/trigger.c \
	prov/engine/watchdog.c \
	prov/engine/wire.c \
	prov/engine/wire.h \
	prov/mem/cache.c \
	prov/mem/mappings.c \
	prov/mem/monitor.c \
	prov/mem/pool.c \
	prov/mem/pool_set.c \
	prov/mem/region.c \
	prov/shm/copy.c \
	prov/shm/fill.c \
	prov/shm/internal.h \
	prov/shm/link.c \
	prov/shm/listener.c \
	prov/shm/segment.c \
	prov/shm/socket.c \
	prov/shm/watch.c \
	prov/verbs/connect.c \
	prov/verbs/device.c \
	prov/verbs/inbox.c \
	prov/verbs/internal.h \
	prov/verbs/link.c \
	prov/verbs/listener.c \
	prov/verbs/memory.c \
	prov/verbs/poll.c \
	prov/verbs/port.c \
	prov/verbs/queue.c \
	prov/verbs/send.c

providerdir = $(libdir)/libfabric
provider_LTLIBRARIES = libweft-fi.la
libweft_fi_la_SOURCES = prov/api/provider.c
libweft_fi_la_CFLAGS = $(libweft_la_CFLAGS)
libweft_fi_la_LIBADD = libweft.la
# libfabric unloads providers at exit, whether or not their threads are still running.
libweft_fi_la_LDFLAGS = -module -avoid-version -shared -Wl,-z,nodelete

# libfabric opens the plug-in by itself, and has no use for libtool's description of it.
install-data-hook:
	rm -f "$(DESTDIR)$(providerdir)/libweft-fi.la"
uninstall-hook:
	rm -f "$(DESTDIR)$(providerdir)/libweft-fi.so"

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_weft.h

bin_PROGRAMS = weft_bench weft_info
dist_bin_SCRIPTS = util/weft_check
dist_noinst_SCRIPTS = dev

# It runs weft's own code, so that it reports what weft would choose.
weft_info_CPPFLAGS = $(AM_CPPFLAGS) -DPROVIDER_FOLDER='"$(providerdir)"'
weft_info_LDADD = libweft.la -ldl
weft_info_SOURCES = \
	util/info/access.c \
	util/info/findings.c \
	util/info/findings.h \
	util/info/main.c \
	util/info/plug_in.c \
	util/info/ports.c \
	util/info/process.c \
	util/info/report.c \
	util/info/report.h \
	util/info/route.c \
	util/info/survey.h \
	util/info/variables.c

# It sees only libfabric, so that it runs any provider.
weft_bench_CPPFLAGS = -D_GNU_SOURCE $(FABRIC_CFLAGS)
weft_bench_LDADD = $(FABRIC_LIBS)
weft_bench_SOURCES = \
	util/bench/footprint.c \
	util/bench/idle.c \
	util/bench/latency.c \
	util/bench/launch.c \
	util/bench/main.c \
	util/bench/node.c \
	util/bench/node.h \
	util/bench/options.c \
	util/bench/options.h \
	util/bench/payload.c \
	util/bench/payload.h \
	util/bench/report.c \
	util/bench/report.h \
	util/bench/step.c \
	util/bench/support.c \
	util/bench/support.h \
	util/bench/team.c \
	util/bench/team.h \
	util/bench/tests.h \
	util/bench/throughput.c \
	util/bench/timing.c \
	util/bench/timing.h

dist_man_MANS = \
	man/fi_weft.7 \
	man/weft_bench.1 \
	man/weft_check.1 \
	man/weft_info.1

EXTRA_DIST = \
	autogen.sh \
	bench/__init__.py \
	bench/__main__.py \
	bench/compare.py \
	bench/count_verbs.c \
	bench/guest.py \
	bench/mpi_bench.c \
	bench/plot.py \
	bench/probes.py \
	bench/rows.py \
	debian \
	docs \
	test/bench \
	test/common.sh \
	test/compile \
	test/fabtests \
	test/fuzz/corpus \
	test/fuzz/run \
	test/info \
	test/install \
	test/model/check \
	test/model/crossing.pml \
	test/model/room.pml \
	test/model/sleep.pml \
	test/mpi/.clang-tidy \
	test/mpi/application \
	test/mpi/atomics.c \
	test/mpi/build \
	test/mpi/check \
	test/mpi/check.h \
	test/mpi/collectives.c \
	test/mpi/common.sh \
	test/mpi/datatypes.c \
	test/mpi/main.c \
	test/mpi/messages.c \
	test/mpi/pair \
	test/mpi/remap.c \
	test/mpi/remote-shell \
	test/mpi/run \
	test/mpi/threads.c \
	test/mpi/windows.c \
	test/pingpong \
	test/released \
	test/rig/guest \
	test/rig/init \
	test/rig/make-image \
	test/rig/start \
	test/rig/strict/run \
	test/run \
	test/structure \
	test/weft-check \
	util/demo

if TESTS_ENABLED
check_PROGRAMS = test/unit-tests test/api-tests test/stress-test test/strict-check \
	test/hosts-tests
check_LTLIBRARIES = test/libstrict.la

test_unit_tests_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/prov $(CRITERION_CFLAGS)
test_unit_tests_LDADD = libweft.la $(CRITERION_LIBS)
test_unit_tests_SOURCES = \
	test/unit/cache.c \
	test/unit/contest.c \
	test/unit/fill.c \
	test/unit/match.c \
	test/unit/parse.c \
	test/unit/pool.c \
	test/unit/region.c \
	test/unit/ring.c

# These see only libfabric, which loads the plug-in. They cover poll sets and wait sets, which the
# headers of libfabric 2 deprecate.
test_api_tests_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include $(FABRIC_CFLAGS) $(CRITERION_CFLAGS) \
	-Wno-deprecated-declarations
test_api_tests_LDADD = $(FABRIC_LIBS) $(CRITERION_LIBS) -latomic -lm
test_api_tests_SOURCES = \
	test/api/device/faults.c \
	test/api/device/iwarp.c \
	test/api/memory/allocation.c \
	test/api/memory/cache.c \
	test/api/memory/remap.c \
	test/api/memory/scarcity.c \
	test/api/messages/autotune.c \
	test/api/messages/datagram.c \
	test/api/messages/flow.c \
	test/api/messages/huge.c \
	test/api/messages/message.c \
	test/api/messages/multi_recv.c \
	test/api/messages/progress.c \
	test/api/messages/tagged.c \
	test/api/messages/trigger.c \
	test/api/objects/av.c \
	test/api/objects/connected.c \
	test/api/objects/cq.c \
	test/api/objects/info.c \
	test/api/objects/naming.c \
	test/api/objects/options.c \
	test/api/objects/poll_set.c \
	test/api/objects/scalable.c \
	test/api/objects/shared.c \
	test/api/objects/stats.c \
	test/api/objects/wait.c \
	test/api/peers/container.c \
	test/api/peers/crowd.c \
	test/api/peers/death.c \
	test/api/peers/delay.c \
	test/api/peers/impostor.c \
	test/api/peers/peer.c \
	test/api/rma/atomic.c \
	test/api/rma/order.c \
	test/api/rma/reference.c \
	test/api/rma/reference.h \
	test/api/rma/refusal.c \
	test/api/rma/rma.c \
	test/api/support/buffers.c \
	test/api/support/buffers.h \
	test/api/support/child.c \
	test/api/support/expect.c \
	test/api/support/harness.c \
	test/api/support/harness.h \
	test/api/support/ledger.c \
	test/api/support/ledger.h \
	test/api/support/node.c \
	test/api/support/remote.c \
	test/api/support/remote.h \
	test/api/support/traffic.c \
	test/api/support/window.c \
	test/api/support/window.h

# The same tests with another runner.
check_PROGRAMS += test/unit-forked test/api-forked
test_unit_forked_SOURCES = test/rig/fork_runner.c
test_unit_forked_LDADD = $(test_unit_tests_OBJECTS) $(test_unit_tests_LDADD)
EXTRA_test_unit_forked_DEPENDENCIES = $(test_unit_tests_OBJECTS) libweft.la
test_api_forked_SOURCES = test/rig/fork_runner.c
test_api_forked_LDADD = $(test_api_tests_OBJECTS) $(test_api_tests_LDADD)
EXTRA_test_api_forked_DEPENDENCIES = $(test_api_tests_OBJECTS)

# This runs in both guests of a pair, and nowhere else.
test_hosts_tests_CPPFLAGS = $(test_api_tests_CPPFLAGS)
test_hosts_tests_LDADD = $(FABRIC_LIBS) $(CRITERION_LIBS)
test_hosts_tests_SOURCES = \
	test/api/support/expect.c \
	test/api/support/harness.c \
	test/api/support/node.c \
	test/api/support/traffic.c \
	test/hosts/cut.c \
	test/hosts/hosts.c \
	test/hosts/hosts.h \
	test/hosts/ports.c \
	test/hosts/wire.c

test_stress_test_CPPFLAGS = -D_GNU_SOURCE $(FABRIC_CFLAGS)
test_stress_test_LDADD = $(FABRIC_LIBS)
test_stress_test_SOURCES = \
	test/stress/choice.c \
	test/stress/main.c \
	test/stress/messages.c \
	test/stress/one_sided.c \
	test/stress/rank.c \
	test/stress/stress.h

# Without -rpath, libtool would make no shared library of something that is not installed.
test_libstrict_la_LDFLAGS = -avoid-version -shared -rpath $(abs_builddir)
test_libstrict_la_LIBADD = -ldl
test_libstrict_la_SOURCES = \
	test/rig/strict/completion.c \
	test/rig/strict/connection.c \
	test/rig/strict/control.h \
	test/rig/strict/device.c \
	test/rig/strict/events.c \
	test/rig/strict/faults.c \
	test/rig/strict/layer.c \
	test/rig/strict/objects.c \
	test/rig/strict/profile.c \
	test/rig/strict/queue.c \
	test/rig/strict/receive.c \
	test/rig/strict/request.c \
	test/rig/strict/send.c \
	test/rig/strict/strict.h

# The strict device comes first, so that its functions hide the libraries'.
test_strict_check_LDADD = test/libstrict.la $(RDMACM_LIBS) $(IBVERBS_LIBS)
test_strict_check_LDFLAGS = -no-install
test_strict_check_SOURCES = \
	test/rig/strict/check/behaviours.c \
	test/rig/strict/check/check.h \
	test/rig/strict/check/ends.c \
	test/rig/strict/check/main.c \
	test/rig/strict/check/violations.c

# The tests that need neither a guest nor much memory. ./dev test runs all.
TESTS = test/unit-tests test/api-tests
AM_TESTS_ENVIRONMENT = export FI_PROVIDER_PATH=$(abs_builddir)/.libs \
	CRITERION_TEST_PATTERN='!(huge/*|faults/*|iwarp/*|*/over_verbs_*)';
endif

# These need clang, and --with-sanitizer=fuzzer-no-link.
EXTRA_PROGRAMS = test/fuzz-packets test/fuzz-handshake
fuzz_sources = test/fuzz/victim.c test/fuzz/victim.h

test_fuzz_packets_SOURCES = test/fuzz/packets.c $(fuzz_sources)
test_fuzz_packets_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/prov
test_fuzz_packets_LDFLAGS = -fsanitize=fuzzer
test_fuzz_packets_LDADD = libweft.la

test_fuzz_handshake_SOURCES = test/fuzz/handshake.c $(fuzz_sources)
test_fuzz_handshake_CPPFLAGS = $(test_fuzz_packets_CPPFLAGS)
test_fuzz_handshake_LDFLAGS = -fsanitize=fuzzer
test_fuzz_handshake_LDADD = libweft.la

.PHONY: fuzzers
fuzzers: $(EXTRA_PROGRAMS)

.PHONY: test-programs
test-programs: $(check_LTLIBRARIES) $(check_PROGRAMS)

ACLOCAL_AMFLAGS = -I build-aux/m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include \
	$(FABRIC_CFLAGS) $(IBVERBS_CFLAGS) $(RDMACM_CFLAGS) $(NL_CFLAGS) $(NL_ROUTE_CFLAGS) $(CRYPTO_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -Wall -Wextra -Wshadow -Wmissing-prototypes \
	$(WEFT_CFLAGS)

# All but the entry point, so that the unit tests can link it too.
noinst_LTLIBRARIES = libweft.la
libweft_la_CFLAGS = $(AM_CFLAGS) $(LTO_CFLAGS)
libweft_la_LIBADD = $(FABRIC_LIBS) $(RDMACM_LIBS) $(IBVERBS_LIBS) $(NL_ROUTE_LIBS) $(NL_LIBS) $(CRYPTO_LIBS) \
	-latomic -ldl
libweft_la_SOURCES = $(common_sources) $(host_sources)

# The simulator has its own ports, sockets and verbs transport.
host_sources = \
	prov/transport/port/choice.c \
	prov/transport/port/fabric.c \
	prov/transport/port/interfaces.c \
	prov/transport/port/internal.h \
	prov/transport/port/route.c \
	prov/transport/tcp/socket.c \
	prov/transport/verbs/async.c \
	prov/transport/verbs/cm/cm.h \
	prov/transport/verbs/cm/connect.c \
	prov/transport/verbs/cm/dial.c \
	prov/transport/verbs/cm/keepalive.c \
	prov/transport/verbs/cm/listener.c \
	prov/transport/verbs/cm/paths.c \
	prov/transport/verbs/cm/probe.c \
	prov/transport/verbs/create.c \
	prov/transport/verbs/device/drivers.c \
	prov/transport/verbs/device/drivers.h \
	prov/transport/verbs/device/gpu_direct.c \
	prov/transport/verbs/device/open.c \
	prov/transport/verbs/device/pair.c \
	prov/transport/verbs/device/pair.h \
	prov/transport/verbs/device/queues.c \
	prov/transport/verbs/device/queues.h \
	prov/transport/verbs/device/steps.c \
	prov/transport/verbs/device/trial.c \
	prov/transport/verbs/flow/credit.c \
	prov/transport/verbs/flow/flow.h \
	prov/transport/verbs/flow/stall.c \
	prov/transport/verbs/flow/wake.c \
	prov/transport/verbs/flow/window.c \
	prov/transport/verbs/iface.c \
	prov/transport/verbs/internal.h \
	prov/transport/verbs/lane.c \
	prov/transport/verbs/md.c \
	prov/transport/verbs/poll.c \
	prov/transport/verbs/port/gids.c \
	prov/transport/verbs/port/internal.h \
	prov/transport/verbs/port/list.c \
	prov/transport/verbs/port/neighbours.c \
	prov/transport/verbs/port/sysfs.c \
	prov/transport/verbs/psn.c \
	prov/transport/verbs/qp.c \
	prov/transport/verbs/rdma.c \
	prov/transport/verbs/room.h \
	prov/transport/verbs/rq.c \
	prov/transport/verbs/salvage.c \
	prov/transport/verbs/send.c \
	prov/transport/verbs/trim.c \
	prov/transport/verbs/ud/cm.c \
	prov/transport/verbs/ud/cm.h \
	prov/transport/verbs/ud/connect.c \
	prov/transport/verbs/ud/id.c \
	prov/transport/verbs/ud/internal.h \
	prov/transport/verbs/ud/route.c \
	prov/transport/verbs/ud/socket.c

common_sources = \
	include/weft/base/agent.h \
	include/weft/base/alias.h \
	include/weft/base/autotune.h \
	include/weft/base/board.h \
	include/weft/base/clock.h \
	include/weft/base/compiler.h \
	include/weft/base/fork.h \
	include/weft/base/hash.h \
	include/weft/base/index.h \
	include/weft/base/iov.h \
	include/weft/base/list.h \
	include/weft/base/lock.h \
	include/weft/base/log.h \
	include/weft/base/loop.h \
	include/weft/base/machine.h \
	include/weft/base/memfd.h \
	include/weft/base/memlock.h \
	include/weft/base/parse.h \
	include/weft/base/poller.h \
	include/weft/base/ready.h \
	include/weft/base/settings.h \
	include/weft/base/snapshot.h \
	include/weft/base/thread.h \
	include/weft/base/timer.h \
	include/weft/base/tree.h \
	include/weft/base/trim.h \
	include/weft/base/waitq.h \
	include/weft/core/address.h \
	include/weft/core/atomic.h \
	include/weft/core/av.h \
	include/weft/core/completion.h \
	include/weft/core/counter.h \
	include/weft/core/cq.h \
	include/weft/core/crypto.h \
	include/weft/core/eq.h \
	include/weft/core/host.h \
	include/weft/core/key_table.h \
	include/weft/core/keys.h \
	include/weft/core/match.h \
	include/weft/core/name.h \
	include/weft/core/operation.h \
	include/weft/core/report.h \
	include/weft/core/selector.h \
	include/weft/core/wait.h \
	include/weft/core/wire.h \
	include/weft/link/link.h \
	include/weft/link/proof.h \
	include/weft/link/routes.h \
	include/weft/link/watchdog.h \
	include/weft/mem/bitset.h \
	include/weft/mem/cache.h \
	include/weft/mem/cuda_driver.h \
	include/weft/mem/gpu.h \
	include/weft/mem/hmem.h \
	include/weft/mem/ipc.h \
	include/weft/mem/mappings.h \
	include/weft/mem/memory.h \
	include/weft/mem/monitor.h \
	include/weft/mem/pages.h \
	include/weft/mem/pipeline.h \
	include/weft/mem/pool.h \
	include/weft/mem/pool_set.h \
	include/weft/mem/region.h \
	include/weft/mem/relay.h \
	include/weft/mem/sealed.h \
	include/weft/mem/standing.h \
	include/weft/mem/turnover.h \
	include/weft/proto/ack.h \
	include/weft/proto/buffer.h \
	include/weft/proto/bulk.h \
	include/weft/proto/cancel.h \
	include/weft/proto/context.h \
	include/weft/proto/credit.h \
	include/weft/proto/eager.h \
	include/weft/proto/rdma.h \
	include/weft/proto/receive.h \
	include/weft/proto/request.h \
	include/weft/proto/rma.h \
	include/weft/proto/rndv.h \
	include/weft/session/local.h \
	include/weft/session/session.h \
	include/weft/session/state.h \
	include/weft/session/transfer.h \
	include/weft/session/txq.h \
	include/weft/session/wake.h \
	include/weft/transport/fastpath.h \
	include/weft/transport/ifaces.h \
	include/weft/transport/port.h \
	include/weft/transport/shm.h \
	include/weft/transport/shm_arena.h \
	include/weft/transport/shm_dwell.h \
	include/weft/transport/shm_fill.h \
	include/weft/transport/shm_ring.h \
	include/weft/transport/tcp.h \
	include/weft/transport/transport.h \
	include/weft/transport/verbs.h \
	include/weft/worker/domain.h \
	include/weft/worker/endpoint.h \
	include/weft/worker/worker.h \
	prov/api/av.c \
	prov/api/counter.c \
	prov/api/cq.c \
	prov/api/domain.c \
	prov/api/ep/bind.c \
	prov/api/ep/cm.c \
	prov/api/ep/connreq.c \
	prov/api/ep/ep.c \
	prov/api/ep/extension.c \
	prov/api/ep/options.c \
	prov/api/ep/pep.c \
	prov/api/ep/scalable.c \
	prov/api/ep/shared.c \
	prov/api/eq.c \
	prov/api/fabric.c \
	prov/api/fid.c \
	prov/api/fid.h \
	prov/api/info.h \
	prov/api/info/alias.c \
	prov/api/info/attributes.c \
	prov/api/info/hints.c \
	prov/api/info/info.c \
	prov/api/info/naming.c \
	prov/api/info/nic.c \
	prov/api/info/selection.c \
	prov/api/inheritance.c \
	prov/api/mr.c \
	prov/api/objects.h \
	prov/api/poll_set.c \
	prov/api/quirks.c \
	prov/api/quirks.h \
	prov/api/transfer/atomic.c \
	prov/api/transfer/collective.c \
	prov/api/transfer/msg.c \
	prov/api/transfer/post.c \
	prov/api/transfer/post.h \
	prov/api/transfer/rma.c \
	prov/api/transfer/tagged.c \
	prov/api/wait.c \
	prov/api/wait.h \
	prov/base/agent.c \
	prov/base/autotune.c \
	prov/base/containers/hash.c \
	prov/base/containers/index.c \
	prov/base/containers/timer.c \
	prov/base/containers/tree.c \
	prov/base/fork.c \
	prov/base/iov.c \
	prov/base/lock.c \
	prov/base/log/board.c \
	prov/base/log/log.c \
	prov/base/loop.c \
	prov/base/machine.c \
	prov/base/memfd.c \
	prov/base/memlock.c \
	prov/base/parse.c \
	prov/base/poller.c \
	prov/base/ready.c \
	prov/base/settings/inherited.c \
	prov/base/settings/settings.c \
	prov/base/thread.c \
	prov/base/trim.c \
	prov/base/waitq.c \
	prov/core/address.c \
	prov/core/atomic.c \
	prov/core/av.c \
	prov/core/completion.c \
	prov/core/cq.c \
	prov/core/crypto.c \
	prov/core/eq.c \
	prov/core/host.c \
	prov/core/key_table.c \
	prov/core/keys.c \
	prov/core/match.c \
	prov/core/match_unexpected.c \
	prov/core/name.c \
	prov/core/report.c \
	prov/core/uri.c \
	prov/core/wire.c \
	prov/link/gate.c \
	prov/link/link.c \
	prov/link/proof.c \
	prov/link/routes.c \
	prov/link/screen.c \
	prov/link/watchdog.c \
	prov/mem/bitset.c \
	prov/mem/cache.c \
	prov/mem/fork.c \
	prov/mem/hmem/copy.c \
	prov/mem/hmem/cuda.c \
	prov/mem/hmem/cuda_driver.c \
	prov/mem/hmem/hmem.c \
	prov/mem/hmem/ipc.c \
	prov/mem/hmem/pipeline.c \
	prov/mem/hmem/relay.c \
	prov/mem/hmem/sealed.c \
	prov/mem/memory.c \
	prov/mem/monitor/arming.c \
	prov/mem/monitor/entries.c \
	prov/mem/monitor/internal.h \
	prov/mem/monitor/mappings.c \
	prov/mem/monitor/monitor.c \
	prov/mem/monitor/resident.c \
	prov/mem/monitor/standing.c \
	prov/mem/monitor/uffd.c \
	prov/mem/monitor/witness.c \
	prov/mem/open.c \
	prov/mem/pages.c \
	prov/mem/pool.c \
	prov/mem/pool_set.c \
	prov/mem/region.c \
	prov/mem/turnover.c \
	prov/proto/ack.c \
	prov/proto/buffer.c \
	prov/proto/bulk/abort.c \
	prov/proto/bulk/get.c \
	prov/proto/bulk/send.c \
	prov/proto/cancel.c \
	prov/proto/credit.c \
	prov/proto/eager.c \
	prov/proto/message.c \
	prov/proto/order.c \
	prov/proto/posted.c \
	prov/proto/probe.c \
	prov/proto/rdma/check.c \
	prov/proto/rdma/internal.h \
	prov/proto/rdma/keys.c \
	prov/proto/rdma/lookup.c \
	prov/proto/rdma/operation.c \
	prov/proto/rdma/peer.c \
	prov/proto/receive.c \
	prov/proto/request.c \
	prov/proto/rma.c \
	prov/proto/rma_target.c \
	prov/proto/rndv.c \
	prov/proto/unexpected.c \
	prov/session/accept.c \
	prov/session/advance.c \
	prov/session/call.c \
	prov/session/cap.c \
	prov/session/close.c \
	prov/session/expiry.c \
	prov/session/farewell.c \
	prov/session/internal.h \
	prov/session/liveness.c \
	prov/session/paths/fallback.c \
	prov/session/paths/path.c \
	prov/session/paths/stripe.c \
	prov/session/paths/transfer.c \
	prov/session/replay.c \
	prov/session/session.c \
	prov/session/show.c \
	prov/session/stream.c \
	prov/session/trust.c \
	prov/session/txq.c \
	prov/session/wake.c \
	prov/transport/ifaces.c \
	prov/transport/listeners.c \
	prov/transport/shm/arena.c \
	prov/transport/shm/attach.c \
	prov/transport/shm/doorbell.c \
	prov/transport/shm/fill.c \
	prov/transport/shm/get.c \
	prov/transport/shm/iface.c \
	prov/transport/shm/internal.h \
	prov/transport/shm/lane.c \
	prov/transport/shm/listener.c \
	prov/transport/shm/segment.c \
	prov/transport/shm/socket.c \
	prov/transport/shm/wake.c \
	prov/transport/tcp/alert.c \
	prov/transport/tcp/bell.c \
	prov/transport/tcp/call.c \
	prov/transport/tcp/connection.c \
	prov/transport/tcp/iface.c \
	prov/transport/tcp/internal.h \
	prov/transport/tcp/lane.c \
	prov/transport/tcp/listener.c \
	prov/transport/tcp/poll.c \
	prov/transport/tcp/queue.c \
	prov/transport/tcp/read.c \
	prov/transport/tcp/salvage.c \
	prov/transport/tcp/socket.h \
	prov/transport/tcp/stripe.c \
	prov/transport/tcp/supervise.c \
	prov/transport/tcp/wire.h \
	prov/transport/tcp/write.c \
	prov/worker/cancel.c \
	prov/worker/connected.c \
	prov/worker/dispatch.c \
	prov/worker/domain.c \
	prov/worker/endpoint.c \
	prov/worker/events.c \
	prov/worker/flush.c \
	prov/worker/internal.h \
	prov/worker/liveness.c \
	prov/worker/peer.c \
	prov/worker/progress.c \
	prov/worker/receive.c \
	prov/worker/send.c \
	prov/worker/show/snapshot.c \
	prov/worker/show/stats.c \
	prov/worker/standby.c \
	prov/worker/trigger.c \
	prov/worker/worker.c

providerdir = $(libdir)/libfabric
provider_LTLIBRARIES = libweft-fi.la
libweft_fi_la_SOURCES = prov/api/provider.c
libweft_fi_la_CFLAGS = $(libweft_la_CFLAGS)
libweft_fi_la_LIBADD = libweft.la
# libfabric unloads providers at exit, whether or not their threads are still running.
libweft_fi_la_LDFLAGS = -module -avoid-version -shared -Wl,-z,nodelete

# libfabric opens the plug-in by itself, and has no use for libtool's description of it.
install-data-hook:
	rm -f "$(DESTDIR)$(providerdir)/libweft-fi.la" "$(DESTDIR)$(aliasdir)"/*.la
uninstall-hook:
	rm -f "$(DESTDIR)$(providerdir)/libweft-fi.so" "$(DESTDIR)$(aliasdir)"/*-fi.so

rdmaincludedir = $(includedir)/rdma
# libfabric searches no folder within its own.
aliasdir = $(providerdir)/weft-aliases
alias_LTLIBRARIES = alias/libofi_rxm-fi.la alias/libtcp-fi.la alias/libverbs-fi.la
alias_sources = alias/plug_in.c prov/base/parse.c
alias_flags = -module -avoid-version -shared $(FABRIC_LIBS) -ldl
alias_libofi_rxm_fi_la_SOURCES = $(alias_sources)
alias_libofi_rxm_fi_la_CPPFLAGS = $(AM_CPPFLAGS) -DALIAS_NAME='"ofi_rxm"' -DALIAS_CHOICES='WEFT_AS_VERBS_RXM|WEFT_AS_TCP_RXM'
alias_libofi_rxm_fi_la_LDFLAGS = $(alias_flags)
alias_libtcp_fi_la_SOURCES = $(alias_sources)
alias_libtcp_fi_la_CPPFLAGS = $(AM_CPPFLAGS) -DALIAS_NAME='"tcp"' -DALIAS_CHOICES=WEFT_AS_TCP
alias_libtcp_fi_la_LDFLAGS = $(alias_flags)
alias_libverbs_fi_la_SOURCES = $(alias_sources)
alias_libverbs_fi_la_CPPFLAGS = $(AM_CPPFLAGS) -DALIAS_NAME='"verbs"' -DALIAS_CHOICES=WEFT_AS_VERBS
alias_libverbs_fi_la_LDFLAGS = $(alias_flags)

# The build folder has them where an installation does.
all-local: libweft-fi.la
	ln -sfn ../alias/.libs .libs/weft-aliases

rdmainclude_HEADERS = include/rdma/fi_ext_weft.h

bin_PROGRAMS = weft_bench weft_info weft_top
dist_bin_SCRIPTS = util/weft_check
dist_noinst_SCRIPTS = dev

command_sources = \
	util/common/command.c \
	util/common/command.h \
	util/common/gpu.c \
	util/common/gpu.h \
	util/common/json.c \
	util/common/json.h \
	util/common/utf8.c \
	util/common/utf8.h

# It runs weft's own code, so that it reports what weft would choose.
weft_info_CPPFLAGS = $(AM_CPPFLAGS) -DPROVIDER_FOLDER='"$(providerdir)"'
weft_info_LDADD = libweft.la -ldl
weft_info_SOURCES = \
	$(command_sources) \
	util/common/report.c \
	util/common/report.h \
	util/info/access.c \
	util/info/aliases.c \
	util/info/environment.c \
	util/info/findings.c \
	util/info/findings.h \
	util/info/gpus.c \
	util/info/leftovers.c \
	util/info/main.c \
	util/info/plug_in.c \
	util/info/ports.c \
	util/info/process.c \
	util/info/route.c \
	util/info/survey.h \
	util/info/variables.c

# It sees only libfabric, the settings' parser and CUDA's loader, so that it runs any provider.
weft_bench_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include $(FABRIC_CFLAGS)
weft_bench_LDADD = $(FABRIC_LIBS) -ldl -lpthread
weft_bench_SOURCES = \
	$(command_sources) \
	prov/base/parse.c \
	prov/mem/hmem/cuda_driver.c \
	util/bench/endpoints.c \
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
	util/bench/rpc.c \
	util/bench/step.c \
	util/bench/support.c \
	util/bench/support.h \
	util/bench/team.c \
	util/bench/team.h \
	util/bench/tests.h \
	util/bench/threads.c \
	util/bench/throughput.c \
	util/bench/timing.c \
	util/bench/timing.h \
	util/bench/values.c \
	util/bench/values.h

# It needs only libc, so that it starts at once.
weft_top_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include $(FABRIC_CFLAGS)
weft_top_SOURCES = \
	prov/base/parse.c \
	util/common/command.c \
	util/common/json.c \
	util/common/report.c \
	util/common/utf8.c \
	util/top/board.c \
	util/top/figures.c \
	util/top/findings.c \
	util/top/json.c \
	util/top/main.c \
	util/top/process.c \
	util/top/prometheus.c \
	util/top/snapshot.c \
	util/top/text.c \
	util/top/top.h

# These name the installed files, whose places only make knows for certain.
pkgdata_DATA = site/env.sh
modulefile_DATA = site/$(PACKAGE_VERSION) site/$(PACKAGE_VERSION).lua
CLEANFILES = $(pkgdata_DATA) $(modulefile_DATA)
fill_in = $(MKDIR_P) site && sed -e 's|@bindir[@]|$(bindir)|' -e 's|@pkgdatadir[@]|$(pkgdatadir)|' \
	-e 's|@mandir[@]|$(mandir)|'
site/env.sh: site/env.sh.in Makefile
	$(AM_V_GEN)$(fill_in) $(srcdir)/site/env.sh.in >$@
site/$(PACKAGE_VERSION): site/modulefile.in Makefile
	$(AM_V_GEN)$(fill_in) $(srcdir)/site/modulefile.in >$@
site/$(PACKAGE_VERSION).lua: site/modulefile.lua.in Makefile
	$(AM_V_GEN)$(fill_in) $(srcdir)/site/modulefile.lua.in >$@

dist_man_MANS = \
	man/fi_weft.7 \
	man/weft_bench.1 \
	man/weft_check.1 \
	man/weft_info.1 \
	man/weft_top.1

EXTRA_DIST = \
	CONTRIBUTING.md \
	NEWS.md \
	examples/hello.c \
	test/aliases \
	autogen.sh \
	bench/__init__.py \
	bench/__main__.py \
	bench/compare.py \
	bench/count_verbs.c \
	bench/floor.c \
	bench/floor.h \
	bench/keep_mapped.c \
	bench/limit_flows.c \
	bench/raw_socket.c \
	bench/raw_write.c \
	bench/still_clock.c \
	bench/guest.py \
	bench/mpi.py \
	bench/mpi_bench.c \
	bench/mpi_busy.c \
	bench/ucx_step.c \
	bench/plot.py \
	bench/probes.py \
	bench/rows.py \
	debian \
	docs \
	rpm/weft.spec \
	site/env.sh.in \
	site/modulefile.in \
	site/modulefile.lua.in \
	site/spack_repo \
	test/bench \
	test/commands \
	test/common.sh \
	test/compile \
	test/fabtests \
	test/fuzz/corpus \
	test/fuzz/run \
	test/hmem \
	test/info \
	test/install \
	test/model/check \
	test/model/crossing.pml \
	test/model/expiry.pml \
	test/model/resume.pml \
	test/model/room.pml \
	test/model/sleep.pml \
	test/mpi/.clang-tidy \
	test/mpi/application \
	test/mpi/atomics.c \
	test/mpi/build \
	test/mpi/bystander \
	test/mpi/check \
	test/mpi/check.h \
	test/mpi/collectives.c \
	test/mpi/common.sh \
	test/mpi/datatypes.c \
	test/mpi/failover \
	test/mpi/gpu/check \
	test/mpi/gpu/main.c \
	test/mpi/heap.c \
	test/mpi/main.c \
	test/mpi/messages.c \
	test/mpi/disturb \
	test/mpi/pair \
	test/mpi/rails \
	test/mpi/recipes \
	test/mpi/remap.c \
	test/mpi/remote-shell \
	test/mpi/run \
	test/mpi/shared.c \
	test/mpi/slurm \
	test/mpi/spawn.c \
	test/mpi/stuck \
	test/mpi/stuck.c \
	test/mpi/threads.c \
	test/mpi/unmatched.c \
	test/mpi/windows.c \
	test/pingpong \
	test/released \
	test/rig/cuda/abi \
	test/rig/fake-pci \
	test/rig/guest \
	test/rig/init \
	test/rig/make-image \
	test/rig/make-siw \
	test/rig/network \
	test/rig/roce \
	test/rig/start \
	test/rig/strict/run \
	test/run \
	test/sim/mutations \
	test/sim/repeats \
	test/structure \
	test/version \
	test/weft-check \
	util/demo

if TESTS_ENABLED
check_PROGRAMS = test/unit-tests test/api-tests test/stress-test test/strict-check \
	test/hosts-tests
check_LTLIBRARIES = test/cuda/libcuda.la test/libstrict.la

test_unit_tests_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/prov $(CRITERION_CFLAGS)
test_unit_tests_LDADD = libweft.la $(CRITERION_LIBS)
test_unit_tests_SOURCES = \
	test/unit/autotune.c \
	test/unit/cache.c \
	test/unit/credit.c \
	test/unit/dwell.c \
	test/unit/fill.c \
	test/unit/match.c \
	test/unit/mock_transport.c \
	test/unit/mock_transport.h \
	test/unit/name.c \
	test/unit/parse.c \
	test/unit/pool.c \
	test/unit/region.c \
	test/unit/ring.c \
	test/unit/session.c \
	test/unit/session_pair.c \
	test/unit/session_pair.h \
	test/unit/timer.c \
	test/unit/tree.c \
	test/unit/trust.c \
	test/unit/txq.c \
	test/unit/watchdog.c \
	test/unit/window.c

payload_sources = prov/mem/hmem/cuda_driver.c test/api/support/payload.c util/common/gpu.c

# These see only libfabric, which loads the plug-in. They cover poll sets and wait sets, which the
# headers of libfabric 2 deprecate.
test_api_tests_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include $(FABRIC_CFLAGS) $(CRITERION_CFLAGS) \
	-Wno-deprecated-declarations
test_api_tests_LDADD = $(FABRIC_LIBS) $(CRITERION_LIBS) -latomic -ldl -lm
test_api_tests_SOURCES = \
	$(payload_sources) \
	test/api/clients/alias.c \
	test/api/clients/client.h \
	test/api/clients/runtimes.c \
	test/api/clients/services.c \
	test/api/device/adapter.c \
	test/api/device/callers_keys.c \
	test/api/device/direct.c \
	test/api/device/fabric.c \
	test/api/device/faults.c \
	test/api/device/handshake.c \
	test/api/device/healing.c \
	test/api/device/iwarp.c \
	test/api/device/lacking.c \
	test/api/device/parking.c \
	test/api/device/turnover.c \
	test/api/gpu/gpu.h \
	test/api/gpu/lifetime.c \
	test/api/gpu/mpi.c \
	test/api/gpu/nccl.c \
	test/api/gpu/offer.c \
	test/api/gpu/paths.c \
	test/api/memory/allocation.c \
	test/api/memory/arena.c \
	test/api/memory/burst.c \
	test/api/memory/cache.c \
	test/api/memory/footprint.c \
	test/api/memory/region.c \
	test/api/memory/remap.c \
	test/api/memory/scarcity.c \
	test/api/memory/shortage.c \
	test/api/messages/async.c \
	test/api/messages/autotune.c \
	test/api/messages/backlog.c \
	test/api/messages/cancel.c \
	test/api/messages/datagram.c \
	test/api/messages/depth.c \
	test/api/messages/flow.c \
	test/api/messages/huge.c \
	test/api/messages/message.c \
	test/api/messages/multi_recv.c \
	test/api/messages/progress.c \
	test/api/messages/tagged.c \
	test/api/messages/trigger.c \
	test/api/messages/unmatched.c \
	test/api/objects/as_tcp.c \
	test/api/objects/av.c \
	test/api/objects/connected.c \
	test/api/objects/control.c \
	test/api/objects/cq.c \
	test/api/objects/info.c \
	test/api/objects/leniency.c \
	test/api/objects/limits.c \
	test/api/objects/many.c \
	test/api/objects/naming.c \
	test/api/objects/options.c \
	test/api/objects/poll_set.c \
	test/api/objects/scalable.c \
	test/api/objects/shared.c \
	test/api/objects/stats.c \
	test/api/objects/top.c \
	test/api/objects/wait.c \
	test/api/peers/absence.c \
	test/api/peers/alert.c \
	test/api/peers/attach.c \
	test/api/peers/container.c \
	test/api/peers/crowd.c \
	test/api/peers/death.c \
	test/api/peers/delay.c \
	test/api/peers/farewell.c \
	test/api/peers/foreign.c \
	test/api/peers/fork.c \
	test/api/peers/impostor.c \
	test/api/peers/incast.c \
	test/api/peers/peer.c \
	test/api/peers/stranger.c \
	test/api/rma/atomic.c \
	test/api/rma/closing.c \
	test/api/rma/order.c \
	test/api/rma/reference.c \
	test/api/rma/reference.h \
	test/api/rma/refusal.c \
	test/api/rma/rma.c \
	test/api/rma/secrecy.c \
	test/api/tcp/closing.c \
	test/api/tcp/economy.c \
	test/api/tcp/intruders.c \
	test/api/tcp/resets.c \
	test/api/tcp/sockets.c \
	test/api/tcp/sockets.h \
	test/api/support/buffers.c \
	test/api/support/buffers.h \
	test/api/support/child.c \
	test/api/support/cost.c \
	test/api/support/cost.h \
	test/api/support/expect.c \
	test/api/support/harness.c \
	test/api/support/harness.h \
	test/api/support/ledger.c \
	test/api/support/ledger.h \
	test/api/support/node.c \
	test/api/support/namespace.c \
	test/api/support/namespace.h \
	test/api/support/remote.c \
	test/api/support/remote.h \
	test/api/support/strict.h \
	test/api/support/rounds.c \
	test/api/support/rounds.h \
	test/api/support/tap.c \
	test/api/support/tap.h \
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
test_hosts_tests_LDADD = $(FABRIC_LIBS) $(CRITERION_LIBS) -ldl
test_hosts_tests_SOURCES = \
	$(payload_sources) \
	test/api/support/expect.c \
	test/api/support/harness.c \
	test/api/support/node.c \
	test/api/support/rounds.c \
	test/api/support/rounds.h \
	test/api/support/traffic.c \
	test/api/support/window.c \
	test/hosts/changes.c \
	test/hosts/computing.c \
	test/hosts/loss.c \
	test/hosts/cut.c \
	test/hosts/multirail.c \
	test/hosts/hosts.c \
	test/hosts/hosts.h \
	test/hosts/outage.c \
	test/hosts/paths.c \
	test/hosts/ports.c \
	test/hosts/rails.c \
	test/hosts/fallback.c \
	test/hosts/routes.c \
	test/hosts/truth.c \
	test/hosts/wire.c

# All of weft but the verbs transport, built again with the simulator's clock.
check_PROGRAMS += test/simulator
test_simulator_CPPFLAGS = -I$(srcdir)/test/sim $(AM_CPPFLAGS) -I$(srcdir)/prov
test_simulator_LDFLAGS = -Wl,--wrap=getrandom,--wrap=poll,--wrap=timerfd_settime,--wrap=weft_poller_next,--wrap=weft_agent_join \
	-Wl,--wrap=epoll_ctl,--wrap=weft_poller_harvest,--wrap=weft_agent_open_alarm,--wrap=weft_agent_set_alarm
test_simulator_LDADD = $(FABRIC_LIBS) $(CRYPTO_LIBS) -latomic -ldl
test_simulator_SOURCES = \
	$(common_sources) \
	prov/api/provider.c \
	test/sim/cm.c \
	test/sim/crowd.c \
	test/sim/epoll.c \
	test/sim/faults.c \
	test/sim/host.c \
	test/sim/job.c \
	test/sim/ledger.c \
	test/sim/ledger.h \
	test/sim/main.c \
	test/sim/network.h \
	test/sim/nic.c \
	test/sim/process.c \
	test/sim/process.h \
	test/sim/rank.c \
	test/sim/scenes.c \
	test/sim/sockets.c \
	test/sim/sockets.h \
	test/sim/world.c \
	test/sim/world.h \
	test/sim/weft/base/clock.h

test_stress_test_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include $(FABRIC_CFLAGS)
test_stress_test_LDADD = $(FABRIC_LIBS)
test_stress_test_SOURCES = \
	test/stress/choice.c \
	test/stress/connections.c \
	test/stress/episodes.c \
	test/stress/ledger.c \
	test/stress/ledger.h \
	test/stress/main.c \
	test/stress/one_sided.c \
	test/stress/operation.c \
	test/stress/rank.c \
	test/stress/receive.c \
	test/stress/send.c \
	test/stress/slots.c \
	test/stress/stress.h

# Without -rpath, libtool would make no shared library of something that is not installed.
test_libstrict_la_LDFLAGS = -avoid-version -shared -rpath $(abs_builddir)
test_libstrict_la_LIBADD = -ldl
test_libstrict_la_SOURCES = \
	test/rig/strict/async.c \
	test/rig/strict/breaks.c \
	test/rig/strict/charge.c \
	test/rig/strict/completion.c \
	test/rig/strict/connection.c \
	test/rig/strict/control.h \
	test/rig/strict/device.c \
	test/rig/strict/events.c \
	test/rig/strict/extended.c \
	test/rig/strict/faults.c \
	test/rig/strict/infiniband.c \
	test/rig/strict/keys.c \
	test/rig/strict/layer.c \
	test/rig/strict/manager.c \
	test/rig/strict/objects.c \
	test/rig/strict/partitions.c \
	test/rig/strict/profile.c \
	test/rig/strict/queue.c \
	test/rig/strict/receive.c \
	test/rig/strict/regions.c \
	test/rig/strict/request.c \
	test/rig/strict/send.c \
	test/rig/strict/strict.h

# It has a folder of its own, which LD_LIBRARY_PATH can name.
test_cuda_libcuda_la_LDFLAGS = -version-number 1 -shared -rpath $(abs_builddir)
test_cuda_libcuda_la_SOURCES = \
	test/rig/cuda/absent.c \
	test/rig/cuda/control.h \
	test/rig/cuda/double.h \
	test/rig/cuda/driver.c \
	test/rig/cuda/memory.c \
	test/rig/cuda/sharing.c \
	test/rig/cuda/stream.c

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
	CRITERION_TEST_PATTERN="!($$(ls $(srcdir)/test/api/device | sed 's,\.c$$,/*|,' | tr -d '\n')gpu_*/*|huge/*|*/over_verbs_*|tcp_*)";
endif

# These need clang, and --with-sanitizer=fuzzer-no-link.
EXTRA_PROGRAMS = test/fuzz-packets test/fuzz-handshake test/fuzz-stream test/fuzz-ud
fuzz_sources = test/fuzz/victim.c test/fuzz/victim.h

test_fuzz_packets_SOURCES = test/fuzz/packets.c $(fuzz_sources)
test_fuzz_packets_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/prov
test_fuzz_packets_LDFLAGS = -fsanitize=fuzzer
test_fuzz_packets_LDADD = libweft.la

test_fuzz_handshake_SOURCES = test/fuzz/handshake.c $(fuzz_sources)
test_fuzz_handshake_CPPFLAGS = $(test_fuzz_packets_CPPFLAGS)
test_fuzz_handshake_LDFLAGS = -fsanitize=fuzzer
test_fuzz_handshake_LDADD = libweft.la

test_fuzz_stream_SOURCES = test/fuzz/stream.c test/fuzz/victim.h
test_fuzz_stream_CPPFLAGS = $(test_fuzz_packets_CPPFLAGS)
test_fuzz_stream_LDFLAGS = -fsanitize=fuzzer
test_fuzz_stream_LDADD = libweft.la

test_fuzz_ud_SOURCES = test/fuzz/ud.c $(fuzz_sources)
test_fuzz_ud_CPPFLAGS = $(test_fuzz_packets_CPPFLAGS)
test_fuzz_ud_LDFLAGS = -fsanitize=fuzzer
test_fuzz_ud_LDADD = libweft.la

.PHONY: fuzzers
fuzzers: $(EXTRA_PROGRAMS)

.PHONY: test-programs
test-programs: $(check_LTLIBRARIES) $(check_PROGRAMS)

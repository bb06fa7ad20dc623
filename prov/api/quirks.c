/* SPDX-License-Identifier: BSD-2-Clause */
#include "quirks.h"

#include <dlfcn.h>
#include <fnmatch.h>

#include "weft/base/parse.h"

/* The libraries through which MPICH, its offspring and Open MPI call libfabric. */
#define MPI_LIBRARIES "@(libmpi?(ch)[._]*|libopen-pal.*|?(lib)mca_*_ofi.*)"

/* Says whether a quirk applies, and if so logs it. */
#define APPLIES(settings, condition, effect) \
	((settings)->quirks && (condition) && (weft_info(FI_LOG_CORE, "quirk: " effect), true))

static bool is_rank_of_job(void)
{
	return getenv("PMIX_RANK") || getenv("PMI_RANK") || getenv("PMI_ID");
}

/* As MPICH and Open MPI ask for the endpoints that carry their messages. */
static bool asks_like_mpi(const struct fi_info *info)
{
	return is_rank_of_job() && info && info->tx_attr && info->tx_attr->op_flags & FI_COMPLETION;
}

/* Open MPI filters the answers by its own lists, and puts no name in its hints. */
bool weft_quirk_chooses_weft(const struct weft_settings *settings)
{
	return APPLIES(
		settings,
		weft_list_names_weft(getenv("OMPI_MCA_mtl_ofi_provider_include")) ||
			weft_list_names_weft(getenv("OMPI_MCA_btl_ofi_provider_include")) ||
			weft_list_names_weft(getenv("OMPI_MCA_opal_common_ofi_provider_include")),
		"Open MPI's list of providers counts as a choice of weft");
}

/* MPIs also ask without saying how far they must reach, and take the answer to any host. */
bool weft_quirk_may_leave_host(const struct weft_settings *settings)
{
	return APPLIES(settings, is_rank_of_job(), "a rank of a job is taken to need other hosts");
}

/* An MPI would spread its ranks over all, even a bridge whose address every host has. */
bool weft_quirk_keeps_to_one_interface(const struct weft_settings *settings)
{
	return APPLIES(settings, is_rank_of_job(),
		       "a rank of a job is offered only the best interface");
}

/* MPIs treat some providers' names specially, and MPICH takes the first answer to no hints. */
bool weft_quirk_hides_aliases(const struct weft_settings *settings, const struct fi_info *hints)
{
	bool names_provider = hints && hints->fabric_attr && hints->fabric_attr->prov_name;

	return APPLIES(settings, hints ? asks_like_mpi(hints) && !names_provider : is_rank_of_job(),
		       "an MPI is offered weft under its own name only");
}

bool weft_quirk_lengthens_names(const struct weft_settings *settings, const struct fi_info *hints)
{
	return APPLIES(settings,
		       asks_like_mpi(hints) && hints->caps & FI_TAGGED &&
			       hints->addr_format == FI_FORMAT_UNSPEC && hints->ep_attr &&
			       hints->ep_attr->type == FI_EP_RDM,
		       "an MPI that leaves the address format open is offered long names");
}

/* Charm++ asks with these for FI_REMOTE_READ alone, and then also reads and writes. */
bool weft_quirk_grants_all_accesses(const struct weft_settings *settings, uint32_t version,
				    uint64_t caps)
{
	return APPLIES(settings, version == FI_VERSION(1, 0) && caps & FI_RMA,
		       "a client of API 1.0 is granted RMA in all directions");
}

static bool read_variable(const char *name, bool (*parse)(struct weft_span, uint64_t *),
			  uint64_t *value)
{
	const char *text = getenv(name);

	return text && parse(weft_span_of(text), value);
}

/* Only then does MPICH hand over device buffers. */
static bool mpich_enables_hmem(void)
{
	uint64_t is_on = false;

	return (read_variable("MPIR_CVAR_CH4_OFI_ENABLE_HMEM", weft_parse_switch, &is_on) ||
		read_variable("MPICH_CH4_OFI_ENABLE_HMEM", weft_parse_switch, &is_on)) &&
	       is_on;
}

/* MPICH takes its capabilities from an answer to no hints. */
bool weft_quirk_volunteers_hmem(const struct weft_settings *settings)
{
	return APPLIES(settings, mpich_enables_hmem(), "MPICH's answer to no hints has FI_HMEM");
}

/*
 * MPICH injects device pointers. Under FI_MR_HMEM it also registers each buffer with key 0, and
 * goes on without a descriptor when that is taken.
 */
bool weft_quirk_locates_all_buffers(const struct weft_settings *settings,
				    const struct fi_info *hints)
{
	return APPLIES(settings,
		       mpich_enables_hmem() && hints->tx_attr &&
			       hints->tx_attr->op_flags & FI_COMPLETION,
		       "MPICH is not asked for descriptors of device memory");
}

/* An MPI that is refused FI_HMEM stages device memory itself. */
bool weft_quirk_needs_gpu_driver(const struct weft_settings *settings, const struct fi_info *hints)
{
	return APPLIES(settings, asks_like_mpi(hints),
		       "an MPI is offered FI_HMEM only with CUDA's driver");
}

/*
 * MPICH has a host's ranks take turns among equally near ports. But when it is told to leave shared
 * memory to weft, each rank believes that it is the first. Its launcher knows better,
 * unless that is Open MPI's, whose ranks all inherit one Slurm task's number.
 */
static bool find_turn(uint64_t *turn)
{
	uint64_t alone;

	return read_variable("MPIR_CVAR_NOLOCAL", weft_parse_switch, &alone) && alone &&
	       !getenv("OMPI_COMM_WORLD_LOCAL_RANK") && !getenv("MPIR_CVAR_CH4_OFI_PREF_NIC") &&
	       !getenv("MPIR_CVAR_CH4_OFI_MAX_NICS") &&
	       (read_variable("MPI_LOCALRANKID", weft_parse_count, turn) ||
		read_variable("SLURM_LOCALID", weft_parse_count, turn));
}

static bool are_alike(const struct weft_port *a, const struct weft_port *b)
{
	return !strcmp(a->fabric.text, b->fabric.text) &&
	       a->hardware.numa_node == b->hardware.numa_node;
}

static bool has_turn(const struct weft_port *ports, size_t count, size_t index, uint64_t turn)
{
	size_t alike = 1, before = 0;

	for (size_t i = 0; i < count; i++) {
		alike += i != index && are_alike(&ports[i], &ports[index]);
		before += i < index && are_alike(&ports[i], &ports[index]);
	}
	return turn % alike == before;
}

/*
 * MPICH sorts all ports that have a PCI address by name, whatever their fabrics, and takes a near
 * one. So the only way to keep it from a port is to hide that address.
 */
void weft_quirk_steer(const struct weft_settings *settings, const struct fi_info *hints,
		      struct weft_port *ports, size_t count)
{
	uint64_t turn = 0;

	if (!APPLIES(settings, count > 1 && asks_like_mpi(hints),
		     "an MPI is told the PCI addresses of the first fabric only"))
		return;
	bool takes_turns = APPLIES(settings, find_turn(&turn),
				   "under MPIR_CVAR_NOLOCAL, ranks take turns among the ports");
	for (size_t i = 0; i < count; i++)
		if (strcmp(ports[i].fabric.text, ports->fabric.text) != 0 ||
		    (takes_turns && !has_turn(ports, count, i, turn)))
			ports[i].hardware.bus = (struct fi_bus_attr){0};
}

static bool is_in_mpi_library(const void *code)
{
	Dl_info object;

	return dladdr(code, &object) && object.dli_fname &&
	       !fnmatch(MPI_LIBRARIES, basename(object.dli_fname), FNM_EXTMATCH);
}

/*
 * Being in a job is not enough: OpenSHMEM starts likewise, and its programs watch the bytes that
 * peers write. Open MPI's one-sided domain asks just as that does, so only its caller tells them
 * apart. An MPI that is linked into its program has only its tagged messages to show.
 */
static bool is_mpi(const struct fi_info *info, const void *caller)
{
	return is_in_mpi_library(caller) || (asks_like_mpi(info) && info->caps & FI_TAGGED);
}

void weft_quirks_adapt_domain(struct weft_domain *domain, const struct fi_info *info,
			      const void *caller)
{
	struct weft_settings *settings = &domain->settings;
	bool serves_mpi = is_mpi(info, caller);

	/* None of them looks at the format, and Open MPI's two components may share a domain. */
	domain->has_long_names |=
		APPLIES(settings, is_in_mpi_library(caller), "an MPI's endpoints have long names");
	/* In MPI_Mrecv, Open MPI passes a descriptor where the address of one belongs. */
	domain->ignores_claims_descriptors =
		APPLIES(settings, serves_mpi && domain->hmem,
			"an MPI's descriptors for a claimed message are not read");
	/* Under MPI's rules, nobody touches a write's target before it is known to be done. */
	if (settings->repeat_writes == WEFT_AUTO)
		settings->repeat_writes =
			APPLIES(settings, serves_mpi, "an MPI's writes are repeated after a break");
	/* A program may start any number of sends before their receives, and holding one back may
	 * hang it. */
	domain->announces_all = APPLIES(
		settings, serves_mpi, "an MPI's sends are announced past FI_WEFT_UNEXPECTED_LIMIT");
}

/*
 * Open MPI 5.0 takes a put or a get that has failed for want of its peer as done, and ignores an
 * error without a context. A read that fails does end the job. Only its one-sided queue has this
 * format.
 */
bool weft_quirk_fails_reads(const struct weft_domain *domain, const struct fi_cq_attr *attr,
			    const void *caller)
{
	return APPLIES(&domain->settings,
		       attr->format == FI_CQ_FORMAT_CONTEXT && is_in_mpi_library(caller),
		       "every error of Open MPI's one-sided queue is returned by the read");
}

/*
 * The MPIs bind like this, and their injects are the only operations without a request. They take
 * an error entry's context for a request, and crash on NULL.
 */
void weft_quirks_adapt_cq(const struct weft_ep *ep, struct weft_cq *cq, uint64_t flags)
{
	if (APPLIES(&ep->domain->settings,
		    flags & FI_TRANSMIT && flags & FI_SELECTIVE_COMPLETION &&
			    ep->tx.op_flags & FI_COMPLETION,
		    "an error without a context is returned by the read, as an MPI needs"))
		cq->reader_needs_contexts = true;
}

/*
 * Sandia OpenSHMEM enables its target endpoint first. It then makes that its default context too,
 * by binding what a context has, before it posts anything.
 */
bool weft_quirk_binds_late(const struct weft_ep *ep, const struct fid *other, uint64_t flags)
{
	bool counts_own_accesses =
		weft_fid_is(other, &weft_counter_ops) && !(flags & ~(FI_READ | FI_WRITE));

	return APPLIES(&ep->domain->settings,
		       ep->fid.fid.fclass == FI_CLASS_EP && !(ep->caps & (FI_MSG | FI_TAGGED)) &&
			       (counts_own_accesses || weft_fid_is(other, &weft_stx_ops)),
		       "an endpoint without messages takes a binding after it is enabled");
}

/*
 * Intel MPI's collectives ignore whatever a queue reports, so a wrong key would hang them. With the
 * mark, an MPI fails earlier: as it inserts the name.
 */
bool weft_quirk_marks_name(const struct weft_ep *ep)
{
	return APPLIES(&ep->domain->settings,
		       ep->domain->has_long_names && ep->av && ep->tx.cq &&
			       ep->tx.cq->reader_needs_contexts &&
			       ep->endpoint->base.attr.job_key.id,
		       "an MPI's name carries a mark of its job key");
}

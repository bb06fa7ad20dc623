/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Steers MPICH to the right NIC. It sorts all ports that have a PCI address by name, whatever their
 * fabrics, and takes a near one. So the only way to keep it from a port is to hide that address.
 */
#include <stdlib.h>

#include "../info.h"
#include "weft/base/parse.h"

static bool read_variable(const char *name, bool (*parse)(struct weft_span, uint64_t *),
			  uint64_t *value)
{
	const char *text = getenv(name);

	return text && parse(weft_span_of(text), value);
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

void weft_steer_mpich(struct weft_port *ports, size_t count)
{
	uint64_t turn;
	bool takes_turns = find_turn(&turn);

	for (size_t i = 0; i < count; i++)
		if (strcmp(ports[i].fabric.text, ports->fabric.text) != 0 ||
		    (takes_turns && !has_turn(ports, count, i, turn)))
			ports[i].hardware.bus = (struct fi_bus_attr){0};
}

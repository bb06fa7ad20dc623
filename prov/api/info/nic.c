/* SPDX-License-Identifier: BSD-2-Clause */
/* An info's fid_nic, from which an MPI learns how far each port is from a rank. */
#include <stdio.h>
#include <stdlib.h>

#include "../fid.h"
#include "../info.h"

/* One allocation, whose texts are those of its own copy of the port. */
struct nic {
	struct fid_nic fid;
	struct fi_device_attr device;
	struct fi_link_attr link;
	struct weft_port port;
};

static struct fid_nic *create(const struct weft_port *port);

static int nic_close(struct fid *fid)
{
	free(WEFT_OBJECT(struct nic, fid));
	return 0;
}

static int nic_control(struct fid *fid, int command, void *argument)
{
	struct fid_nic **copy = argument;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	*copy = create(&WEFT_OBJECT(struct nic, fid)->port);
	return *copy ? 0 : -FI_ENOMEM;
}

/* libfabric passes what it has printed so far, and the room that is left behind that. */
static int nic_tostr(const struct fid *fid, char *text, size_t room)
{
	const struct weft_port *port = &WEFT_OBJECT(const struct nic, fid)->port;
	const struct weft_hardware *hardware = &port->hardware;
	const struct fi_pci_attr *pci = &hardware->bus.attr.pci;
	char bus[256] = "FI_BUS_UNKNOWN";

	if (hardware->bus.bus_type == FI_BUS_PCI)
		snprintf(bus, sizeof(bus),
			 "FI_BUS_PCI\n            fi_pci_attr:\n"
			 "                domain_id: %x\n                bus_id: %x\n"
			 "                device_id: %x\n                function_id: %x",
			 pci->domain_id, pci->bus_id, pci->device_id, pci->function_id);
	snprintf(text + strlen(text), room,
		 "    fid_nic:\n        fi_device_attr:\n            name: %s\n"
		 "            device_id: %s\n            device_version: %s\n"
		 "            vendor_id: %s\n            driver: %s\n            firmware: %s\n"
		 "        fi_bus_attr:\n            fi_bus_type: %s\n"
		 "        fi_link_attr:\n            address: %s\n            mtu: %zu\n"
		 "            speed: %zu\n            state: FI_LINK_UP\n"
		 "            network_type: %s\n",
		 port->device, hardware->device_id, hardware->revision, hardware->vendor_id,
		 hardware->driver, hardware->firmware, bus, port->gid, port->mtu,
		 (size_t)hardware->speed, hardware->link_layer);
	return 0;
}

static struct fi_ops nic_ops = {.size = sizeof(struct fi_ops),
				.close = nic_close,
				.control = nic_control,
				.tostr = nic_tostr,
				WEFT_UNSUPPORTED(fi_ops, bind),
				WEFT_UNSUPPORTED(fi_ops, ops_open),
				WEFT_UNSUPPORTED(fi_ops, ops_set)};

static char *if_known(char *text)
{
	return *text ? text : NULL;
}

static struct fid_nic *create(const struct weft_port *port)
{
	struct nic *nic = malloc(sizeof(*nic));

	if (!nic)
		return NULL;
	struct weft_hardware *hardware = &nic->port.hardware;
	nic->port = *port;
	nic->device = (struct fi_device_attr){.name = nic->port.device,
					      .device_id = if_known(hardware->device_id),
					      .device_version = if_known(hardware->revision),
					      .vendor_id = if_known(hardware->vendor_id),
					      .driver = if_known(hardware->driver),
					      .firmware = if_known(hardware->firmware)};
	nic->link = (struct fi_link_attr){.address = nic->port.gid,
					  .mtu = port->mtu,
					  .speed = hardware->speed,
					  .state = FI_LINK_UP,
					  .network_type = if_known(hardware->link_layer)};
	nic->fid = (struct fid_nic){.fid = {.fclass = FI_CLASS_NIC, .ops = &nic_ops},
				    .device_attr = &nic->device,
				    .bus_attr = &hardware->bus,
				    .link_attr = &nic->link};
	return &nic->fid;
}

int weft_info_set_nic(struct fi_info *info, const struct weft_port *port)
{
	if (info->nic)
		fi_close(&info->nic->fid);
	info->nic = *port->device ? create(port) : NULL;
	return info->nic || !*port->device ? 0 : -FI_ENOMEM;
}

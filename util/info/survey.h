/* SPDX-License-Identifier: BSD-2-Clause */
/* The parts of the report. Each prints what it sees, and diagnoses what is wrong with it. */
#ifndef INFO_SURVEY_H
#define INFO_SURVEY_H

#include "weft/base/settings.h"
#include "weft/transport/port.h"

/* plug_in.c. The offers are what fi_getinfo lists for weft, towards a node if that is not NULL. */
void survey_plug_in(void);
struct fi_info *ask_provider(const char *name, enum fi_ep_type type, const char *node);
void survey_offers(bool answers_to_alias);

/* Where libfabric finds the plug-in, or else where it is installed. The caller frees it. */
char *find_plug_in_folder(void);

/* environment.c */
_Noreturn void print_environment(const char *aliases);

/* variables.c. Wrong values leave their fields unspecified, and make the result false. */
bool load_settings(struct weft_settings *settings);
void survey_variables(void);

/* leftovers.c. Takes the name of any variable. */
void survey_inherited(void);
void check_leftover(const char *name);

/* ports.c. The caller frees the entries. */
void survey_ports(const struct weft_settings *settings, struct weft_ports *ports);
void survey_interfaces(const struct weft_settings *settings, struct weft_ports *interfaces);
void diagnose_choice(const struct weft_settings *settings, const struct weft_ports *ports,
		     const struct weft_ports *interfaces);

/* A port has an entry for each of its addresses, and the first is its best. */
bool is_first_entry(const struct weft_ports *ports, const struct weft_port *port);

/* gpus.c */
void survey_gpus(const struct weft_settings *settings, bool uses_verbs);

/* access.c. Returns whether this process can open the host's RDMA devices. */
bool check_device_access(void);

/* process.c */
void survey_process(const struct weft_settings *settings, bool uses_verbs);

/* route.c */
void survey_route(const char *host, const struct weft_settings *settings, bool has_rdma);

#endif

/* aliases.c */
bool survey_aliases(const struct weft_settings *settings); /* Whether any is in effect. */

/* SPDX-License-Identifier: BSD-2-Clause */
/* Prints the shell commands after which a plain mpirun or mpiexec runs on weft. */
#include <ctype.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../common/command.h"
#include "survey.h"

#define OWN_PREFIX "FI_WEFT_"

static const char *const selections[] = {
	"FI_PROVIDER=weft",
	/* Open MPI: messages, then one-sided calls. Debian's configuration disables both. */
	"OMPI_MCA_pml=cm",
	"OMPI_MCA_mtl=ofi",
	"OMPI_MCA_mtl_ofi_provider_include=weft",
	"OMPI_MCA_btl=self,ofi",
	"OMPI_MCA_osc=rdma,sm",
	"OMPI_MCA_osc_rdma_btls=ofi",
	/* UCX, even unused, takes over sbrk, and Open MPI then keeps registrations of freed pages.
	 */
	"UCX_MEM_EVENTS=no",
	"MPIR_CVAR_CH4_NETMOD=ofi",
	"MPIR_CVAR_NOLOCAL=1",
	"I_MPI_FABRICS=ofi",
	"I_MPI_OFI_PROVIDER=weft",
};

/* For use between single quotes. */
static void print_quoted(const char *text)
{
	for (; *text; text++)
		if (*text == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*text);
}

static bool has_member(const char *list, const char *separator, const char *member, size_t length)
{
	for (size_t span; *list; list += span + (list[span] != '\0')) {
		span = strcspn(list, separator);
		if (span == length && !strncmp(list, member, length))
			return true;
	}
	return false;
}

/* The folders that are there may hold an MPI's own providers. A leading @ must stay first. */
static void print_path(const char *folder)
{
	const char *path = getenv("FI_PROVIDER_PATH");
	bool ordered = path && *path == '@';
	const char *others = path ? path + ordered : "";

	printf("export FI_PROVIDER_PATH='%s", ordered ? "@" : "");
	if (!has_member(others, ":", folder, strlen(folder))) {
		print_quoted(folder);
		fputs(*others ? ":" : "", stdout);
	}
	print_quoted(others);
	puts("'");
}

/* Each is defined, if only as empty, so that Open MPI passes on a value that is given later. */
static void print_settings(void)
{
	struct weft_setting_view view;

	for (size_t i = 0; weft_setting_view(i, &view); i++)
		printf("export " OWN_PREFIX "%s=\"${" OWN_PREFIX "%s-}\"\n", view.name, view.name);
	/* Under MPI's rules, nobody touches a write's target before it is known to be done. */
	puts(OWN_PREFIX "REPEAT_WRITES=\"${" OWN_PREFIX "REPEAT_WRITES:-yes}\"");
}

static void forward(const char *earlier, const char *name, size_t length)
{
	if (!has_member(earlier, ";", name, length))
		printf("%.*s;", (int)length, name);
}

static size_t name_length(const char *variable)
{
	size_t length = 0;

	while (isalnum((unsigned char)variable[length]) || variable[length] == '_')
		length++;
	return variable[length] == '=' ? length : 0;
}

static void forward_others(const char *earlier)
{
	for (char **variable = environ; *variable; variable++) {
		size_t length = name_length(*variable);

		if (!length || strncmp(*variable, "FI_", 3) != 0)
			continue;
		if (strchr(*variable + length + 1, '='))
			warnx("%.*s has an = in its value, which Open MPI 4.1 then does not pass on",
			      (int)length, *variable);
		if (strncmp(*variable, OWN_PREFIX, strlen(OWN_PREFIX)) != 0 &&
		    !has_member("FI_PROVIDER;FI_PROVIDER_PATH", ";", *variable, length))
			forward(earlier, *variable, length);
	}
}

/* The other MPIs pass on every variable, and Open MPI only its own and those in this list. */
static void print_forwarding(void)
{
	const char *given = getenv("OMPI_MCA_mca_base_env_list"), *earlier = given ? given : "";
	struct weft_setting_view view;
	char name[64];

	fputs("export OMPI_MCA_mca_base_env_list='", stdout);
	forward(earlier, "FI_PROVIDER", strlen("FI_PROVIDER"));
	forward(earlier, "FI_PROVIDER_PATH", strlen("FI_PROVIDER_PATH"));
	forward(earlier, "UCX_MEM_EVENTS", strlen("UCX_MEM_EVENTS"));
	for (size_t i = 0; weft_setting_view(i, &view); i++)
		forward(earlier, name,
			(size_t)snprintf(name, sizeof(name), OWN_PREFIX "%s", view.name));
	forward_others(earlier);
	print_quoted(earlier);
	puts("'");
}

void print_environment(void)
{
	struct weft_settings settings;
	char *folder = find_plug_in_folder();

	if (!folder) {
		/* Otherwise eval would run nothing, and succeed. */
		puts("false");
		errx(EXIT_FAILURE,
		     "libweft-fi.so is not found; run weft_info without --env to see why");
	}
	load_settings(&settings);
	print_path(folder);
	free(folder);
	for (size_t i = 0; i < WEFT_COUNT(selections); i++)
		printf("export %s\n", selections[i]);
	print_settings();
	print_forwarding();
	command_exit_after_printing();
}

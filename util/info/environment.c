/* SPDX-License-Identifier: BSD-2-Clause */
/* Prints the shell commands after which a plain mpirun or mpiexec runs on weft. */
#include <ctype.h>
#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../common/command.h"
#include "survey.h"
#include "weft/base/alias.h"

#define OWN_PREFIX "FI_WEFT_"
#define OPEN_MPI_PREFIX "OMPI_MCA_"
#define CARRIER_PREFIX "WEFT_CARRIES_"

/*
 * These choose among ways between hosts. None may take from an MPI what it does within a host:
 * programs can tell, by MPI_COMM_TYPE_SHARED and by their windows.
 */
static const char *const selections[] = {
	/* Open MPI: messages, then one-sided calls. Debian's configuration disables both. */
	"OMPI_MCA_pml=cm",
	"OMPI_MCA_mtl=ofi",
	"OMPI_MCA_mtl_ofi_provider_include=weft",
	/* Only rivals are excluded, since a script's own --mca options may need the rest. */
	"OMPI_MCA_btl='^openib,uct'",
	"OMPI_MCA_osc='^ucx'",
	"OMPI_MCA_osc_rdma_btls=ofi",
	"MPIR_CVAR_CH4_NETMOD=ofi",
	"I_MPI_OFI_PROVIDER=weft",
};

/* An Open MPI 4.1 parameter that names the variables to pass on, and what it held before. */
struct list {
	const char *parameter;
	char *earlier;
	char separator[2];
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

static void print_unless_among(const char *others, const char *folder)
{
	if (has_member(others, ":", folder, strlen(folder)))
		return;
	print_quoted(folder);
	fputs(*others ? ":" : "", stdout);
}

/* The folders that are there may hold an MPI's own providers. A leading @ must stay first. */
static void print_path(const char *folder, const char *aliases)
{
	const char *path = getenv("FI_PROVIDER_PATH");
	bool ordered = path && *path == '@';
	const char *others = path ? path + ordered : "";

	printf("export FI_PROVIDER_PATH='%s", ordered ? "@" : "");
	if (aliases && !has_member(others, ":", aliases, strlen(aliases))) {
		print_quoted(aliases);
		putchar(':');
	}
	print_unless_among(others, folder);
	print_quoted(others);
	puts("'");
}

/* libfabric hides the core providers that FI_PROVIDER does not name. */
static void print_providers(size_t aliases, const char *names)
{
	printf("export FI_PROVIDER=weft%s%s\n", aliases & WEFT_AS_VERBS ? ",verbs" : "",
	       aliases & WEFT_AS_TCP ? ",tcp" : "");
	if (!names)
		return;
	fputs("export " OWN_PREFIX "AS='", stdout);
	print_quoted(names);
	puts("'");
}

/* Each is defined, if only as empty, so that Open MPI 4.1 passes on a value given later. */
static void print_settings(void)
{
	struct weft_setting_view view;

	for (size_t i = 0; weft_setting_view(i, &view); i++)
		printf("export " OWN_PREFIX "%s=\"${" OWN_PREFIX "%s-}\"\n", view.name, view.name);
}

/* The PMIx under Open MPI 5 takes patterns, and matches them when the job starts. */
static void print_patterns(void)
{
	const char *given = getenv("PMIX_MCA_pmdl_ompi_include_envars");
	const char *earlier = given && *given ? given : "OMPI_*,OPAL_*";

	fputs("export PMIX_MCA_pmdl_ompi_include_envars='", stdout);
	print_quoted(earlier);
	puts(has_member(earlier, ",", "FI_*", strlen("FI_*")) ? "'" : ",FI_*'");
}

/* ompi_info puts a value that has a colon in double quotes. */
static char *copy_value(const char *text)
{
	size_t length = strcspn(text, "\n");
	bool quoted = *text == '"' && strchr(text, ':');

	return length ? strndup(text + quoted, length - (quoted ? 2 : 0)) : NULL;
}

/* What Open MPI's configuration files say, which a variable of ours would hide. */
static char *ask_open_mpi(const char *parameter)
{
	/* NOLINTNEXTLINE(cert-env33-c): The command is fixed, and the user's PATH has the MPI. */
	FILE *answer =
		popen("ompi_info --param mca base --level 9 --internal --parsable 2>&1", "re");
	char key[64], *line = NULL, *value = NULL;
	size_t capacity = 0, length = (size_t)snprintf(key, sizeof(key), ":%s:value:", parameter);

	if (!answer)
		return NULL;
	while (getline(&line, &capacity, answer) > 0)
		if (!value && strstr(line, key))
			value = copy_value(strstr(line, key) + length);
	free(line);
	pclose(answer);
	return value;
}

static char *read_parameter(const char *parameter)
{
	char name[64];
	const char *value;

	snprintf(name, sizeof(name), OPEN_MPI_PREFIX "%s", parameter);
	value = getenv(name);
	return value ? strdup(value) : ask_open_mpi(parameter);
}

/*
 * Open MPI 4.1 ends a job that has mca_base_env_list and also -x, or also the list in which it
 * gathers the -x lines of its files. Those two get on with each other. So ours go in that second
 * list, unless the user has chosen the first.
 */
static struct list choose_list(void)
{
	struct list list = {"mca_base_env_list", read_parameter("mca_base_env_list"), ";"};
	char *separator;

	if (!list.earlier) {
		list.parameter = "mca_base_env_list_internal";
		/* Only an earlier --env sets the variable, and it would hide the files' lines. */
		unsetenv(OPEN_MPI_PREFIX "mca_base_env_list_internal");
		list.earlier = ask_open_mpi(list.parameter);
		return list;
	}
	puts("unset " OPEN_MPI_PREFIX "mca_base_env_list_internal");
	separator = read_parameter("mca_base_env_list_delimiter");
	if (separator && *separator)
		*list.separator = *separator;
	free(separator);
	return list;
}

static void forward(const struct list *list, const char *prefix, const char *name, size_t length)
{
	char whole[256];

	snprintf(whole, sizeof(whole), "%s%.*s", prefix, (int)length, name);
	if (list->earlier && has_member(list->earlier, list->separator, whole, strlen(whole)))
		return;
	fputs(whole, stdout);
	print_quoted(list->separator);
}

/* 0 unless the variable is libfabric's, and has a name that a shell takes. */
static size_t name_length(const char *variable)
{
	size_t length = 0;

	while (isalnum((unsigned char)variable[length]) || variable[length] == '_')
		length++;
	return variable[length] == '=' && !strncmp(variable, "FI_", 3) ? length : 0;
}

/*
 * If a listed variable's value has an =, Open MPI 4.1 passes on that value as an assignment, and
 * not the variable. So such a variable travels as the value of another.
 */
static bool needs_carrier(const char *variable)
{
	return name_length(variable) && strchr(variable + name_length(variable) + 1, '=');
}

static void print_carriers(void)
{
	for (char **variable = environ; *variable; variable++) {
		int length = (int)name_length(*variable);

		if (needs_carrier(*variable))
			printf("export " CARRIER_PREFIX "%.*s=\"%.*s=$%.*s\"\n", length, *variable,
			       length, *variable, length, *variable);
	}
}

static void forward_others(const struct list *list)
{
	for (char **variable = environ; *variable; variable++) {
		size_t length = name_length(*variable);

		if (length && strncmp(*variable, OWN_PREFIX, strlen(OWN_PREFIX)) != 0 &&
		    !has_member("FI_PROVIDER;FI_PROVIDER_PATH", ";", *variable, length))
			forward(list, "", *variable, length);
	}
}

/* Of two entries for one variable the later counts, so a value given later beats its carrier. */
static void print_list(void)
{
	struct list list = choose_list();
	struct weft_setting_view view;

	printf("export " OPEN_MPI_PREFIX "%s='", list.parameter);
	for (char **variable = environ; *variable; variable++)
		if (needs_carrier(*variable))
			forward(&list, CARRIER_PREFIX, *variable, name_length(*variable));
	forward(&list, "", "FI_PROVIDER", strlen("FI_PROVIDER"));
	forward(&list, "", "FI_PROVIDER_PATH", strlen("FI_PROVIDER_PATH"));
	for (size_t i = 0; weft_setting_view(i, &view); i++)
		forward(&list, OWN_PREFIX, view.name, strlen(view.name));
	forward_others(&list);
	print_quoted(list.earlier ? list.earlier : "");
	puts("'");
	free(list.earlier);
}

/* Otherwise eval would run nothing, and succeed. */
static _Noreturn void fail(int status, const char *what, const char *fault)
{
	puts("false");
	errx(status, "%s %s", what, fault);
}

static void print_places(size_t aliases)
{
	char *folder = find_plug_in_folder(), of_aliases[PATH_MAX];

	if (!folder)
		fail(EXIT_FAILURE, "libweft-fi.so",
		     "is not found; run weft_info without --env to see why");
	snprintf(of_aliases, sizeof(of_aliases), "%s/" WEFT_ALIAS_FOLDER, folder);
	if (aliases && access(of_aliases, R_OK))
		fail(EXIT_FAILURE, of_aliases, "is not found; it is installed with libweft-fi.so");
	print_path(folder, aliases ? of_aliases : NULL);
	free(folder);
}

void print_environment(const char *aliases)
{
	struct weft_settings settings = {0};

	if (aliases && (!weft_parse_aliases(weft_span_of(aliases), &settings.aliases) ||
			setenv(OWN_PREFIX "AS", aliases, 1)))
		fail(EXIT_USAGE, "--as",
		     "takes none, or one or more of verbs, verbs;ofi_rxm, tcp and tcp;ofi_rxm, with commas between them");
	load_settings(&settings);
	print_places(settings.aliases);
	print_providers(settings.aliases, aliases);
	for (size_t i = 0; i < WEFT_COUNT(selections); i++)
		printf("export %s\n", selections[i]);
	print_settings();
	/* The other MPIs pass on every variable. */
	print_patterns();
	print_carriers();
	print_list();
	command_exit_after_printing();
}

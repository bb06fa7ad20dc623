/* SPDX-License-Identifier: BSD-2-Clause */
/* Asks libfabric, as an application would, whether it has weft and what weft offers. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../common/report.h"
#include "findings.h"
#include "survey.h"

#define PLUG_IN "/libweft-fi.so"
#define LIBFABRIC "/libfabric.so"
#define API_VERSION FI_VERSION(1, 17)

static void report_version(uint32_t version)
{
	char text[16];

	snprintf(text, sizeof(text), "%u.%u", FI_MAJOR(version), FI_MINOR(version));
	report_text("version", text);
}

struct file_search {
	const char *name, *path;
};

static int match_file(struct dl_phdr_info *file, size_t size, void *context)
{
	struct file_search *search = context;

	(void)size;
	if (strstr(file->dlpi_name, search->name))
		search->path = file->dlpi_name;
	return search->path != NULL;
}

static const char *loaded_file(const char *name)
{
	struct file_search search = {.name = name};

	dl_iterate_phdr(match_file, &search);
	return search.path;
}

/* Returns NULL if there is no such file, or if it loads. */
static const char *load_error(const char *folder, size_t folder_length, const char *name)
{
	char file[PATH_MAX];

	snprintf(file, sizeof(file), "%.*s%s", (int)folder_length, folder, name);
	return access(file, F_OK) || dlopen(file, RTLD_NOW) ? NULL : dlerror();
}

static const char *load_error_beside_libfabric(void)
{
	const char *library = loaded_file(LIBFABRIC);

	if (!library)
		return NULL;
	return load_error(library, (size_t)(strrchr(library, '/') - library), "/libfabric" PLUG_IN);
}

/* libfabric 1.17 does not log why a plug-in fails to load, so we try it in the same places. */
static const char *find_load_error(const char *path)
{
	const char *error = NULL;

	/* A leading @ only sets the order of preference. */
	if (path && *path == '@')
		path++;
	if (!path || !*path)
		return load_error_beside_libfabric();
	while (*path && !error) {
		size_t length = strcspn(path, ":");

		error = load_error(path, length, PLUG_IN);
		path += length + (path[length] == ':');
	}
	return error;
}

/* The folders that are there already may hold an MPI's own providers. */
static void advise_path(const char *path)
{
	if (path && *path == '@')
		advise("export FI_PROVIDER_PATH=@%s:${FI_PROVIDER_PATH#@}", PROVIDER_FOLDER);
	else
		advise("export FI_PROVIDER_PATH=%s%s", PROVIDER_FOLDER,
		       path && *path ? ":$FI_PROVIDER_PATH" : "");
}

static void diagnose_absence(void)
{
	const char *path = getenv("FI_PROVIDER_PATH"), *error = find_load_error(path);

	if (error) {
		diagnose(ERROR, "plug-in-not-found", "libweft-fi.so does not load: %s", error);
		advise("Install any library that is missing, or build weft against this libfabric.");
		return;
	}
	diagnose(ERROR, "plug-in-not-found", "libfabric loads no libweft-fi.so from %s%s",
		 path ? "FI_PROVIDER_PATH, which is " : "its own folder", path ? path : "");
	if (access(PROVIDER_FOLDER PLUG_IN, R_OK))
		advise("Add the folder that holds it to FI_PROVIDER_PATH.");
	else
		advise_path(path);
}

void survey_plug_in(void)
{
	struct fi_info *providers = NULL, *weft;

	report_group("libfabric");
	report_version(fi_version());
	report_text("file", loaded_file(LIBFABRIC));
	report_close();

	/* This lists even a provider that has nothing to offer. */
	fi_getinfo(API_VERSION, NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &providers);
	for (weft = providers; weft && strcmp(weft->fabric_attr->prov_name, "weft") != 0;)
		weft = weft->next;
	report_group("plug_in");
	report_flag("found", weft);
	if (weft) {
		report_version(weft->fabric_attr->prov_version);
		report_text("file", loaded_file(PLUG_IN));
	} else {
		diagnose_absence();
	}
	report_close();
	fi_freeinfo(providers);
}

char *find_plug_in_folder(void)
{
	struct fi_info *providers = NULL;
	char folder[PATH_MAX];

	fi_getinfo(API_VERSION, NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &providers);
	fi_freeinfo(providers);
	const char *file = loaded_file(PLUG_IN);
	if (!file)
		return access(PROVIDER_FOLDER PLUG_IN, R_OK) ? NULL : strdup(PROVIDER_FOLDER);
	snprintf(folder, sizeof(folder), "%.*s", (int)(strrchr(file, '/') - file), file);
	/* Other hosts may know the folder only by the name that it was given. */
	return *folder == '/' ? strdup(folder) : realpath(folder, NULL);
}

struct fi_info *ask_provider(const char *name, enum fi_ep_type type, const char *node)
{
	struct fi_info *hints = fi_allocinfo(), *offers = NULL;

	if (!hints)
		return NULL;
	hints->ep_attr->type = type;
	hints->fabric_attr->prov_name = strdup(name);
	if (hints->fabric_attr->prov_name)
		fi_getinfo(API_VERSION, node, NULL, 0, hints, &offers);
	fi_freeinfo(hints);
	return offers;
}

static void diagnose_silence(void)
{
	const char *filter = getenv("FI_PROVIDER");

	diagnose(ERROR, "nothing-offered",
		 "fi_getinfo lists nothing of weft's, and FI_PROVIDER is %s",
		 filter ? filter : "not set");
	advise("Set FI_PROVIDER=weft. If that does not help, FI_LOG_LEVEL=info shows the reason.");
}

void survey_offers(bool answers_to_alias)
{
	struct fi_info *offers = ask_provider("weft", FI_EP_RDM, NULL);

	report_list("domains");
	for (const struct fi_info *offer = offers; offer; offer = offer->next)
		report_text(NULL, offer->domain_attr->name);
	report_close();
	if (!offers && !answers_to_alias && !found_error())
		diagnose_silence();
	fi_freeinfo(offers);
}

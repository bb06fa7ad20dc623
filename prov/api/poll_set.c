/* SPDX-License-Identifier: BSD-2-Clause */
/* Poll sets. Members may be at home with any worker, so a poll takes the whole domain. */
#include "objects.h"

struct member {
	struct weft_interest interest;
	struct fid *fid;
	uint64_t successes, errors; /* A counter's, when it was last reported. */
};

struct poll_set {
	struct fid_poll fid;
	struct weft_domain *domain;
	struct weft_ready_list ready;
	atomic_size_t member_count;
};

#define set_of(fid) WEFT_OBJECT(struct poll_set, fid)
#define member_at(pointer) WEFT_CONTAINER(pointer, struct member, interest)

/* The application's own additions are no news, and are kept apart from the successes. */
static bool take_news(struct member *member)
{
	if (member->fid->fclass == FI_CLASS_CQ)
		return weft_cq_of(member->fid)->count;
	const struct weft_counter *counter = weft_counter_of(member->fid);
	bool changed = counter->successes != member->successes || counter->errors != member->errors;
	member->successes = counter->successes;
	member->errors = counter->errors;
	return changed;
}

static int set_poll(struct fid_poll *fid, void **contexts, int room)
{
	struct poll_set *set = set_of(&fid->fid);
	int count = 0;

	if (room < 0 || (room && !contexts))
		return weft_refuse(FI_EINVAL, FI_LOG_DOMAIN,
				   "fi_poll needs an array for the contexts");
	weft_domain_acquire(set->domain);
	weft_domain_progress(set->domain);
	for (size_t left = set->ready.count; left && count < room; left--) {
		struct member *member = member_at(weft_ready_take(&set->ready));

		if (!take_news(member))
			continue;
		contexts[count++] = member->fid->context;
		/* A queue is reported until it is empty, but the others come first. */
		if (member->fid->fclass == FI_CLASS_CQ)
			weft_interest_mark(&member->interest);
	}
	weft_domain_unlock(set->domain);
	return count;
}

/* NULL for what cannot be a member. */
static struct weft_domain *domain_of(struct fid *fid)
{
	if (weft_fid_is(fid, &weft_cq_ops))
		return weft_cq_of(fid)->domain;
	return weft_fid_is(fid, &weft_counter_ops) ? weft_counter_of(fid)->domain : NULL;
}

static struct weft_interest **interests_in(struct fid *fid)
{
	return fid->fclass == FI_CLASS_CQ ? &weft_cq_of(fid)->home.interests
					  : &weft_counter_of(fid)->home.interests;
}

static struct member *find(struct poll_set *set, struct fid *fid)
{
	for (struct weft_interest *interest = *interests_in(fid); interest;
	     interest = interest->next)
		if (interest->list == &set->ready)
			return member_at(interest);
	return NULL;
}

static atomic_size_t *users_of(struct fid *fid)
{
	return fid->fclass == FI_CLASS_CQ ? &weft_cq_of(fid)->users : &weft_counter_of(fid)->users;
}

static int add(struct poll_set *set, struct fid *fid)
{
	if (!domain_of(fid))
		return weft_refuse(FI_EINVAL, FI_LOG_DOMAIN,
				   "a poll set takes only completion queues and counters");
	if (domain_of(fid) != set->domain)
		return weft_refuse(FI_EDOMAIN, FI_LOG_DOMAIN,
				   "a poll set takes only objects of its own domain");
	if (find(set, fid))
		return weft_refuse(FI_EALREADY, FI_LOG_DOMAIN,
				   "the object is in this poll set already");
	struct member *member = calloc(1, sizeof(*member));
	if (!member)
		return -FI_ENOMEM;
	member->fid = fid;
	member->interest.list = &set->ready;
	weft_interests_add(interests_in(fid), &member->interest);
	weft_interest_mark(&member->interest);
	set->member_count++;
	++*users_of(fid);
	return 0;
}

static int del(struct poll_set *set, struct fid *fid)
{
	struct member *member = domain_of(fid) == set->domain ? find(set, fid) : NULL;

	if (!member)
		return weft_refuse(FI_EINVAL, FI_LOG_DOMAIN, "the object is not in this poll set");
	weft_interests_remove(interests_in(fid), &member->interest);
	free(member);
	set->member_count--;
	--*users_of(fid);
	return 0;
}

static int edit(struct fid_poll *fid, struct fid *member,
		int (*change)(struct poll_set *set, struct fid *fid))
{
	struct poll_set *set = set_of(&fid->fid);

	weft_domain_lock(set->domain);
	int status = change(set, member);
	weft_domain_unlock(set->domain);
	return status;
}

static int set_add(struct fid_poll *set, struct fid *member, WEFT_UNUSED uint64_t flags)
{
	return edit(set, member, add);
}

static int set_del(struct fid_poll *set, struct fid *member, WEFT_UNUSED uint64_t flags)
{
	return edit(set, member, del);
}

static int set_close(struct fid *fid)
{
	struct poll_set *set = set_of(fid);
	int status = weft_check_unused(&set->member_count, FI_LOG_DOMAIN, "poll set");

	if (status)
		return status;
	set->domain->users--;
	weft_ready_destroy(&set->ready);
	weft_object_free(set);
	return 0;
}

static struct fi_ops set_ops = WEFT_FID_OPS(set_close, WEFT_NO_BIND, WEFT_NO_CONTROL);

static struct fi_ops_poll set_calls = {
	.size = sizeof(struct fi_ops_poll),
	.poll = set_poll,
	.poll_add = set_add,
	.poll_del = set_del,
};

int weft_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **result)
{
	int status = weft_check_flags(attr ? attr->flags : 0, 0, FI_LOG_DOMAIN, "fi_poll_open");
	struct poll_set *set = status ? NULL : weft_object_alloc(sizeof(*set));

	if (!set)
		return status ? status : -FI_ENOMEM;
	set->fid = (struct fid_poll){{FI_CLASS_POLL, NULL, &set_ops}, &set_calls};
	set->domain = weft_domain_of(&domain->fid);
	weft_ready_init(&set->ready);
	set->domain->users++;
	*result = &set->fid;
	return 0;
}

/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells a host that has gone from a process that is only slow to answer a call.
 *
 * A process that is stopped is not dead, so only its kernel is asked, with *probes*: calls to port
 * 0, which a living host refuses. Silence is counted in the *beats* that we were there to see, so
 * our own pauses are held against nobody.
 */
#pragma once

#include "weft/link/link.h"
#include "weft/mem/pool_set.h"

/* It starts zeroed, which is how stopping leaves it. */
struct weft_watchdog {
	struct weft_link *probes; /* Three, or NULL. */
	int64_t silent_ms;
	uint64_t beat_at_ms; /* 0 until it is started. */
	bool was_reassured;
	uint8_t refusals; /* In a row, from a host that lives. */
};

/* What a beat asks for. Each but the last includes those before it. */
enum weft_verdict_on_silence {
	WEFT_SILENCE_IS_BRIEF,
	WEFT_SILENCE_NEEDS_PROBE,
	WEFT_SILENCE_NEEDS_DETOUR, /* The way by which we call may be at fault. */
	WEFT_SILENCE_IS_FINAL,
};

/* A first call can wait, and in a large job many probes would only slow it. Healing cannot. */
uint64_t weft_slow_beat_ms(const struct weft_settings *settings);
uint64_t weft_quick_beat_ms(const struct weft_settings *settings);

/* Starts it if need be, and counts a beat if one is due. */
enum weft_verdict_on_silence weft_watchdog_beat(struct weft_watchdog *watchdog,
						const struct weft_settings *settings,
						uint64_t beat_ms);

/* The link for the next probe, or NULL without memory. */
struct weft_link *weft_watchdog_next_probe(struct weft_watchdog *watchdog,
					   struct weft_pool_set *buffers, struct weft_path path);

/* Takes back a beat whose probe could not be made, unless an earlier one is still out. */
void weft_watchdog_excuse(struct weft_watchdog *watchdog, uint64_t beat_ms);

/* For an event of a probe. Gives its path, and returns true if the host has answered. */
bool weft_watchdog_on_event(struct weft_watchdog *watchdog, const struct weft_lane_event *event,
			    struct weft_path *path);

/* For a call that has failed with no word from the peer. True once that shows it to be gone. */
bool weft_watchdog_suspects(struct weft_watchdog *watchdog, const struct weft_lane_event *event);

/* The host lives, so it is left alone for a while. */
void weft_watchdog_reassure(struct weft_watchdog *watchdog, const struct weft_settings *settings);
void weft_watchdog_drop_probes(struct weft_watchdog *watchdog);
void weft_watchdog_stop(struct weft_watchdog *watchdog);

/*
 * When many ranks connect at once, a kernel can be too far behind to refuse probes in time. So any
 * request or reply from a host speaks for all its peers. One whose place is taken is merely probed.
 */
struct weft_heard_hosts {
	struct weft_heard_host {
		struct weft_address address;
		uint64_t at_ms;
	} by_hash[64];
};

void weft_hosts_hear(struct weft_heard_hosts *hosts, const struct weft_address *sender);

/* Precedes a beat. True if the peer's host has spoken meanwhile, which shortens the silence. */
bool weft_watchdog_heed(struct weft_watchdog *watchdog, struct weft_heard_hosts *hosts,
			const struct weft_address *peer, uint64_t beat_ms);

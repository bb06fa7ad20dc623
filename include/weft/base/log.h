/* SPDX-License-Identifier: BSD-2-Clause */
/* Logging. Everything that weft says goes through libfabric's fi_log. */
#pragma once

#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>
#include <stdatomic.h>
#include <stdbool.h>

/* Names the provider that messages are logged under. Nothing is logged before this call. */
void weft_log_init(const struct fi_provider *provider);

/* Adds the newline, and leaves errno alone. Unless `always` is set, it heeds FI_LOG_LEVEL. */
__attribute__((cold, format(printf, 6, 7))) void weft_log_from(const char *function, int line,
							       bool always, enum fi_log_level level,
							       enum fi_log_subsys subsystem,
							       const char *format, ...);

/* The same, and the board keeps the text whatever the level. */
__attribute__((cold, format(printf, 6, 7))) void
weft_log_event(const char *function, int line, bool always, enum fi_log_level level,
	       enum fi_log_subsys subsystem, const char *format, ...);

/*
 * For a job that fails: tells the events that have not been logged, as far as they name this peer
 * or are among the latest. Every process of a large job may do so at once.
 */
void weft_log_history(const char *peer);

#define weft_log(...) weft_log_from(__func__, __LINE__, false, __VA_ARGS__)

/* For what the user has asked to see, and for set-up faults that no return value can explain. */
#define weft_tell(...) weft_log_from(__func__, __LINE__, true, __VA_ARGS__)

#define weft_warn(subsystem, ...) weft_log(FI_LOG_WARN, subsystem, __VA_ARGS__)
#define weft_info(subsystem, ...) weft_log(FI_LOG_INFO, subsystem, __VA_ARGS__)

/* For what happens to a connection or a port. */
#define weft_event(level, ...) \
	weft_log_event(__func__, __LINE__, false, level, FI_LOG_EP_CTRL, __VA_ARGS__)

/* Keeps a message that ignores FI_LOG_LEVEL to once a minute in a process. It starts as zero. */
struct weft_throttle {
	_Atomic uint64_t quiet_until_ms;
};

bool weft_throttle_passes(struct weft_throttle *throttle);

/* For a fault that can end a job: told as often as its throttle allows, and otherwise a warning. */
#define weft_alert(subsystem, ...)                                                                \
	do {                                                                                      \
		static struct weft_throttle throttle_;                                            \
		weft_log_event(__func__, __LINE__, weft_throttle_passes(&throttle_), FI_LOG_WARN, \
			       subsystem, __VA_ARGS__);                                           \
	} while (0)

/* Says why a call is refused, and evaluates to the negative error code that it returns. */
#define weft_refuse(code, subsystem, ...) (weft_warn(subsystem, __VA_ARGS__), -(code))

/*
 * Logs that a call failed with errno, and returns that as a negative code, never as zero.
 * A lack of memory or descriptors is an alert.
 */
int weft_log_errno(enum fi_log_subsys subsystem, const char *function, int line, const char *call);

static inline int weft_negative(int code)
{
	return code < 0 ? code : -FI_EOTHER;
}

#define weft_failed(subsystem, call) \
	weft_negative(weft_log_errno(subsystem, __func__, __LINE__, call))

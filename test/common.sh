# shellcheck shell=bash
# What the test scripts share. They expect FI_PROVIDER_PATH to name the built plug-in's folder.

# shellcheck disable=SC2034 # The scripts use it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export FI_PROVIDER=weft

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

skip_status=77

skip() {
	echo "SKIP: $*"
	exit "$skip_status"
}

# Where a package from conda-forge is, or will be, installed.
conda_prefix() {
	echo "${XDG_CACHE_HOME:-$HOME/.cache}/weft/conda/$1"
}

# The same for a Debian package that is only unpacked.
debian_prefix() {
	echo "${XDG_CACHE_HOME:-$HOME/.cache}/weft/debian/$1"
}

# The packets that all RDMA devices have received, as far as they count them. Soft-iWARP's are TCP's.
device_packets() {
	if [[ ${DRIVER-} == siw ]]; then
		awk '$1 == "Tcp:" { segments = $11 } END { print segments }' /proc/net/snmp
		return
	fi
	cat /sys/class/infiniband/*/ports/*/{hw_counters/rcvd_pkts,counters/port_rcv_packets} 2>/dev/null |
		awk '{ total += $1 } END { print total + 0 }' || true
}

# Reads what FI_WEFT_STATS printed, and names the transports that carried data between endpoints.
# An endpoint's lane to itself counts as shared memory. So next to a network, shared memory shows in
# a second such lane, or in an endpoint that did not receive over it just what it sent.
transports_in() {
	grep -aoE '[^ ]+: ((shm|verbs|tcp), [a-z-]+: sent .*|connections: [0-9]+ shm)' "$1" | awk '
		$2 == "verbs," { verbs = 1 }
		$2 == "tcp," { tcp = 1 }
		$2 == "shm," { shm = 1; if ($5 != $9) others = 1 }
		$2 == "connections:" && $3 > 1 { others = 1 }
		END {
			if (shm && (others || !(verbs || tcp))) print "shm"
			if (verbs) print "verbs"
			if (tcp) print "tcp"
		}' | paste -sd,
}

# Usage: over TRANSPORT[,TRANSPORT] COMMAND...
# Runs a command, and fails unless weft's statistics show that it used exactly these transports.
over() {
	local expected=$1 log used status=0
	shift
	log=$(mktemp)
	FI_WEFT_STATS=yes FI_LOG_LEVEL=warn FI_LOG_PROV=weft "$@" 2>"$log" || status=$?
	used=$(transports_in "$log") || true
	if ((status == 0)) && [[ $used != "$expected" ]]; then
		echo "weft should have used $expected, but used ${used:-nothing}" >&2
		status=1
	fi
	((status == 0)) || grep -av '<info>' "$log" | tail -n 40 >&2
	rm -f "$log"
	return "$status"
}

# Waits until a TCP port of this host has a listener.
await_port() {
	local tries
	for ((tries = 0; tries < 1200; tries++)); do
		[[ $(ss -Hltn "sport = :$1") ]] && return
		sleep 0.05
	done
	die "nothing listens on port $1"
}

free_port() {
	local port
	until port=$((20000 + RANDOM % 10000)) && [[ ! $(ss -Htan "sport = :$port") ]]; do :; done
	echo "$port"
}

# Usage: pingpong ARGUMENT...
# Runs both sides of fi_pingpong on this host, and prints the client's table.
pingpong() {
	local port server
	port=$(free_port)
	timeout -k 10 300 ${server_cpu:+taskset -c "$server_cpu"} fi_pingpong -B "$port" "$@" >/dev/null &
	server=$!
	await_port "$port"
	if ! timeout -k 10 300 ${client_cpu:+taskset -c "$client_cpu"} fi_pingpong -P "$port" "$@" 127.0.0.1; then
		kill "$server" 2>/dev/null
		return 1
	fi
	wait "$server"
}

# Waits for the other host of a pair to get to the point with this name.
meet() {
	touch "$JOB/$1.$NODE"
	until [[ -e $JOB/$1.$((1 - NODE)) ]]; do sleep 0.05; done
}

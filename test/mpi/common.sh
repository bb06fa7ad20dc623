# shellcheck shell=bash
# What the MPI scripts share. An MPI is one of debian (Debian's Open MPI 4.1), or conda-forge's
# openmpi, mpich and impi.

# shellcheck source=test/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

require_mpi() {
	[[ $1 == debian || -d $(conda_prefix "$1")/lib ]] ||
		skip "$1 comes from conda-forge, and micromamba is missing"
}

# Where the self-checking program is built for an MPI.
checker() {
	echo "$root/build/mpi/$1"
}

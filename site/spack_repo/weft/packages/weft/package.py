# SPDX-License-Identifier: BSD-2-Clause
"""The Spack recipe. It builds the git checkout that it lies in."""

from pathlib import Path

from spack.package import EnvironmentModifications, depends_on, license, requires, version
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage


class Weft(AutotoolsPackage):
    """A libfabric provider for RDMA verbs, TCP and shared memory."""

    git = Path(__file__).resolve().parents[5].as_uri()

    license("BSD-2-Clause")

    version("main", branch="main")

    requires("platform=linux")

    depends_on("c", type="build")
    depends_on("autoconf", type="build")
    depends_on("automake", type="build")
    depends_on("libtool", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("libfabric@1.17:")
    depends_on("rdma-core@35:")
    depends_on("libnl@3:")
    depends_on("openssl@1.1.1:")

    def configure_args(self) -> list[str]:
        return ["--disable-tests"]

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.prepend_path("FI_PROVIDER_PATH", self.prefix.lib.libfabric)

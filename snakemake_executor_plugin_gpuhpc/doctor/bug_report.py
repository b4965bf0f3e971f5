"""Prepare the findings for a public bug report: add the versions, and remove private names."""

import getpass
import ipaddress
import os
import platform
import re
import socket
from collections.abc import Collection, Iterable, Iterator
from importlib.metadata import version
from pathlib import Path

import psutil

from ..debug import ignoring
from ..discovery.cluster import Cluster
from ..reporting.redaction import Redaction, secrets_of_site
from ..site.model import Site
from ..slurm.hostlist import expand_names, is_among
from .findings import Finding

_SLURM_SETTINGS = (
    *("SLURM_VERSION", "ProctrackType", "TaskPlugin", "PreemptType", "PreemptMode", "KillWait"),
)
_HOST_SETTINGS = ("SlurmctldHost", "ControlMachine", "AccountingStorageHost")
_ADDRESS = re.compile(r"\b\d{1,3}(\.\d{1,3}){3}\b|\b[\da-f]{1,4}(:[\da-f]{0,4}){2,7}\b")
_HOST_RANGE = re.compile(r"[\w.-]*(\[[\d,-]+\][\w-]*)+")


def describe_system(site: Site, clusters: Iterable[Cluster]) -> Iterator[Finding]:
    here = Path.cwd()
    mounts = [m for m in psutil.disk_partitions(all=True) if here.is_relative_to(m.mountpoint)]
    file_system = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype
    software = (
        f"gpuhpc {version('snakemake-executor-plugin-gpuhpc')}, Snakemake {version('snakemake')}, "
        f"Python {platform.python_version()}, Linux {platform.release()}"
    )
    yield Finding("ok", "system", f"site {site.name}; {software}; this folder is on {file_system}")
    for cluster in clusters:
        settings = (f"{key}={cluster.config.get(key, 'none')}" for key in _SLURM_SETTINGS)
        yield Finding("ok", "system", ", ".join(settings))


class PrivateNames:
    def __init__(
        self, site: Site, clusters: Collection[Cluster], accounts: Iterable[str | None]
    ) -> None:
        """Collect the names that the site file, Slurm and this host know, and these accounts."""
        self._redact = Redaction(secrets_of_site(site))
        self._hosts = {socket.gethostname().partition(".")[0]}
        self._hosts.update(*(expand_names(",".join(node.hosts)) for node in site.nodes.values()))
        own, public = {*accounts}, {"gpu", site.name}
        for cluster in clusters:
            self._hosts.update(_hosts_of(cluster))
            own.update(_accounts_and_groups_of(cluster))
            public.update(cluster.partitions, cluster.qos)
        # A group is often named after its partition, which the report must show.
        private = {name.lower() for name in own if name} - {name.lower() for name in public}
        folders = {os.getcwd(): "<folder>", os.path.expanduser("~"): "<home>"}
        self._patterns = {
            **{_any_of([folder]): word for folder, word in folders.items() if folder != os.sep},
            _any_of(self._hosts) + r"(\.[\w-]+)*": "<host>",
            _any_of(private - {getpass.getuser()}): "<account>",
            _any_of([getpass.getuser()]) + r"|user \d+": "<user>",
        }

    def remove_from(self, text: str) -> str:
        def hide_range(match: re.Match[str]) -> str:
            return "<hosts>" if any(is_among(h, [match[0]]) for h in self._hosts) else match[0]

        text = _HOST_RANGE.sub(hide_range, _ADDRESS.sub(_hide_address, self._redact(text)))
        for pattern, word in self._patterns.items():
            text = re.sub(pattern, word, text, flags=re.IGNORECASE)
        return text


def _hosts_of(cluster: Cluster) -> Iterator[str]:
    yield from (node.name for node in cluster.nodes)
    for key, value in cluster.config.items():
        if key.startswith(_HOST_SETTINGS):
            yield from re.findall(r"(?<![\w.-])[a-zA-Z][\w-]*", value)  # without its domain


def _accounts_and_groups_of(cluster: Cluster) -> Iterator[str | None]:
    yield from (*cluster.groups, cluster.default_account)
    for association in cluster.associations:
        yield from (association.account, *association.parents)
    for partition in cluster.partitions.values():
        yield from (*partition.groups.allowed, *partition.accounts.allowed)


def _any_of(names: Iterable[str]) -> str:
    """Return a pattern for these names, where no letter or digit stands next to them."""
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    return rf"(?<![^\W_])(?<!<)(?:{longest_first})(?![^\W_])"


def _hide_address(match: re.Match[str]) -> str:
    with ignoring(ValueError):
        ipaddress.ip_address(match[0])
        return "<address>"
    return match[0]

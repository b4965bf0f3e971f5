"""Run the checks that submit no job: nodes, routes, accounts, sacct and `sbatch --test-only`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..discovery.access import SubmitTarget, listed
from ..discovery.cluster import Cluster, read_cluster, sacct_error
from ..discovery.dry_run import INCONCLUSIVE, SMALL_MIB, SampleJob, SbatchDryRun
from ..errors import GpuhpcError
from ..placement.place import AccountSource, place
from ..resources.aliases import ROUTING_RESOURCES
from ..resources.parse import read_request
from ..resources.values import hostlist
from ..settings import ExecutorSettings
from ..site.model import PartitionRoute, Site
from ..slurm.commands import Commands, SlurmError
from ..slurm.sbatch import Outcome, probe
from .charges import check_charges
from .findings import Finding, Level
from .nodes import check_nodes, selected_nodes
from .routes import check_route, check_site, live_partition

_TOPICS = ("partitions", "types", "features", "hosts", "counts", "limits", "qos", "preemption")

_SHORT_MINUTES = 2


@dataclass
class Checks:
    site: Site
    commands: Commands
    account_for: AccountSource
    settings: ExecutorSettings  # the profile's
    default_resources: dict[str, str]
    accepted_gpu_jobs: list[SampleJob] = field(default_factory=list)  # for each route and class
    clusters: list[Cluster] = field(default_factory=list)  # those that have been read

    def check_site_file(self) -> list[Finding]:
        findings: list[Finding] = []
        unchecked: set[str] = set()
        parts = self.site.partition_routes()
        for name in dict.fromkeys(part.spec.cluster for part in parts):
            try:
                cluster = read_cluster(self.commands, name)
            except SlurmError as error:
                if name is None:
                    raise
                findings.append(Finding("fault", "partitions", f"cluster {name}: {error}"))
                unchecked.update(_TOPICS)
                continue
            self.clusters.append(cluster)
            findings += self._check_cluster(cluster, [p for p in parts if p.spec.cluster == name])
            findings.append(self._check_sacct(name))
            if cluster.sacctmgr_error:
                unchecked.update(("limits", "preemption"))
        not_passed = unchecked | {finding.topic for finding in findings}
        if passed := [topic for topic in _TOPICS if topic not in not_passed]:
            message = f"the profile matches the cluster in {', '.join(passed)}"
            findings.append(Finding("ok", "drift", message))
        return list(dict.fromkeys(findings))

    def check_defaults(self) -> Iterator[Finding]:
        """Try what config.yaml adds to every job, such as a QoS or a default partition."""
        resources = self.routing_defaults()
        if not (resources or self.settings.exclude):
            return
        errors = {"CPU": self._refusal({**resources, "gpu": 0})}
        if self.site.nodes:
            errors["GPU"] = self._refusal({**resources, "gpu": 1})
        # If only CPU jobs or only GPU jobs are refused, those rules may set their own values.
        level: Level = "fault" if all(errors.values()) else "warning"
        settings = "the profile's settings"
        for kind, error in errors.items():
            if error:
                yield Finding(
                    level, "defaults", f"a {kind} job with {settings} is refused: {error}"
                )
        if not any(errors.values()):
            yield Finding("ok", "defaults", f"sbatch accepts {settings}")

    def routing_defaults(self) -> dict[str, object]:
        """Return the resources by which the profile sends every job to some partition or QoS."""
        flags = {"qos": self.settings.qos, "reservation": self.settings.reservation}
        return {
            **{name: value for name, value in flags.items() if value},
            **{name: v for name, v in self.default_resources.items() if name in ROUTING_RESOURCES},
        }

    def _refusal(self, resources: dict[str, object]) -> str | None:
        try:
            placement = place(read_request(resources), self.site, self.account_for)[0]
            options = placement.sbatch_options(hostlist(self.settings.exclude or ""))
        except (GpuhpcError, ValueError) as error:
            return " ".join(str(error).split())
        answer = probe(self.commands, options, placement.submit_command)
        if answer.outcome in (Outcome.ACCEPTED, *INCONCLUSIVE):
            return None
        return f"{answer.summary} (sbatch {' '.join(options)})"

    def _check_cluster(self, cluster: Cluster, parts: list[PartitionRoute]) -> Iterator[Finding]:
        sbatch = SbatchDryRun(self.commands)
        yield from check_site(self.site, cluster, parts)
        yield from check_nodes(self.site, cluster, parts)
        targets = []
        for part in parts:
            try:
                account = part.spec.account or self.account_for(
                    bool(part.classes), part.spec.account_rule
                )
            except GpuhpcError as error:
                yield Finding("fault", "account", str(error))
                continue
            finding = _check_account(cluster, part, account)
            yield finding
            if finding.level != "fault":
                yield from check_route(self.site, cluster, part, account)
                yield from self._check_sbatch(sbatch, cluster, part, account)
                if partition := live_partition(cluster, part):
                    targets.append((part, SubmitTarget(cluster, partition, account, part.spec.qos)))
        yield from check_charges(self.site, targets)

    def _check_sbatch(
        self, sbatch: SbatchDryRun, cluster: Cluster, part: PartitionRoute, account: str | None
    ) -> Iterator[Finding]:
        accepted: list[SampleJob] = []
        for name in part.classes or (None,):
            nodes = selected_nodes(self.site, cluster, part, name) if name else None
            title = f"{part.title}, class {name}" if name else part.title
            if nodes and not any(node.in_service for node in nodes):
                yield Finding("warning", "sbatch", f"{title}: its nodes are all out of service")
                continue
            smallest = SampleJob.smallest(self.site, part.spec, name, account)
            there = nodes or cluster.members.get(part.partition)
            if there and smallest.request.nodes > len(there):
                few = f"it needs {smallest.request.nodes} nodes, and there are {len(there)}"
                yield Finding("warning", "sbatch", f"{title}: not tested: {few}")
                continue
            variants = [] if accepted else _memory_and_time_variants(smallest)
            jobs = [smallest, *variants, *_scratch_and_share_variants(smallest)]
            failed = next((job for job in jobs if not sbatch.accepts(job)), None)
            if failed is None:
                accepted.append(smallest)
            elif (answer := sbatch.ask(failed)).outcome in INCONCLUSIVE:
                yield Finding("warning", "sbatch", f"{title}: not tested: {answer.summary}")
            elif answer.outcome is Outcome.NOT_SENT:
                yield Finding("fault", "sbatch", f"{title}: {answer.summary}")
            else:
                options = " ".join(failed.placement().sbatch_options())
                yield Finding("fault", "sbatch", f"{title}: {answer.summary} (sbatch {options})")
        self.accepted_gpu_jobs += [job for job in accepted if job.class_name]
        if accepted:
            classes = f" for {listed(job.class_name for job in accepted)}" if part.classes else ""
            yield Finding("ok", "sbatch", f"sbatch accepts {part.title}{classes}")

    def _check_sacct(self, cluster: str | None) -> Finding:
        error = sacct_error(self.commands, cluster)
        if not error:
            return Finding("ok", "sacct", "sacct works")
        if not self.site.accounting:
            return Finding("ok", "sacct", "sacct does not work, as the profile expects")
        advice = "If sacct never works on this cluster, set accounting: false in the site file"
        return Finding("fault", "sacct", f"{error}. {advice}")


def _memory_and_time_variants(job: SampleJob) -> list[SampleJob]:
    """Return jobs that ask for memory and for the longest times, which a plugin may refuse."""
    route = job.route
    times = [min(limit, route.max_time or limit) for limit in route.qos_by_time.values()]
    longest = [job.with_request(minutes=n) for n in times or filter(None, [route.max_time])]
    if route.max_total_time:  # which lowers the longest time by the job's size
        longest = [each.with_request(resumable=True) for each in longest]
    return [job.with_request(mem_mib=SMALL_MIB), job.with_request(minutes=_SHORT_MINUTES), *longest]


def _scratch_and_share_variants(job: SampleJob) -> list[SampleJob]:
    scratch = job.node.scratch or job.route.scratch or job.site.scratch
    shares = job.node.shares if job.request.gpus == 1 else {}
    return [
        *([job.with_request(disk_mib=SMALL_MIB)] if scratch and scratch.option else []),
        *(job.with_request(other_gres=(f"{name}:1",)) for name in shares),
    ]


def _check_account(cluster: Cluster, part: PartitionRoute, account: str | None) -> Finding:
    own = {each.account for each in cluster.associations}
    if account and cluster.enforces("associations") and account.lower() not in own:
        message = f"{account} is not one of your accounts; you have {listed(cluster.accounts)}"
        return Finding("fault", "account", message)
    default = f" ({cluster.default_account})" if cluster.default_account else ""
    charged = account or f"your default account{default}"
    return Finding("ok", "account", f"{'GPU' if part.classes else 'CPU'} jobs charge {charged}")

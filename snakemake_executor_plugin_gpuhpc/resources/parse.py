"""Turn a rule's resources into a Request: resolve conflicts, then count nodes, tasks and GPUs."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ..errors import RequestError
from ..site.catalogue import identify
from .aliases import (
    GPU_COUNTS,
    GPU_PROPERTIES,
    Doubt,
    Priority,
    Setting,
    field_of,
    no_gpu_doubt,
    read_settings,
)
from .names import mentions_gpu
from .request import Request
from .values import GPU_SHARE_NAMES

_LISTS = ("other_gres", "exclude", "extra")
_ONLY_WITH_GPUS = (*GPU_PROPERTIES, "cpus_per_gpu", "mem_per_gpu_mib", "gpus_per_task")
_TASK_COUNTS = ("tasks", "tasks_per_node", "tasks_per_gpu")
_MEMORY = ("mem_mib", "mem_per_cpu_mib", "mem_per_gpu_mib")
_CORES = ("cpus_per_task", "cpus_per_gpu", "threads")
_RELATED = (GPU_COUNTS, _TASK_COUNTS, _MEMORY, _CORES)
_GB_TO_GIB = 1.075  # two sizes this close are the same size in different units


def read_request(
    resources: Mapping[str, object],
    threads: int = 1,
    defaulted: Collection[str] = (),
    unknown: Collection[str] = (),
) -> Request:
    """Build a Request.

    `defaulted` names the resources that came from --default-resources, and `unknown` those that
    the job will also have, but whose values are not known yet.
    """
    settings, doubts, notes = read_settings(resources, defaulted)
    if any(s.field in GPU_COUNTS and s.priority == Priority.EXPLICIT for s in settings):
        settings = [s for s in settings if s.source != "use_gpu"]
    settings = _drop_overridden_defaults(settings)
    by_field, by_gres_name = defaultdict(list), defaultdict(list)
    for setting in settings:
        if setting.field == "other_gres":
            by_gres_name[setting.value[0].partition(":")[0]].append(setting)
        else:
            by_field[setting.field].append(setting)
    by_field["other_gres"] = [_choose(same, notes) for same in by_gres_name.values()]
    lists: dict[str, Any] = {
        field: tuple(dict.fromkeys(item for s in by_field.pop(field, []) for item in s.value))
        for field in _LISTS
    }
    chosen = {field: _choose(same, notes) for field, same in by_field.items()}
    fields = {field: setting.value for field, setting in chosen.items()}
    if omitted := [field for field in _TASK_COUNTS if fields.get(field) == -1]:
        fields["omits_task_option"] = True
        for field in omitted:
            del fields[field], chosen[field]
    _resolve_counts(fields, chosen)
    if shares := [entry for entry in lists["other_gres"] if entry.split(":")[0] in GPU_SHARE_NAMES]:
        whole = [chosen[f].written for f in GPU_COUNTS if _rule_sets(f, chosen) and chosen[f].value]
        if others := [*shares[1:], *whole]:
            raise RequestError(
                f"{shares[0]} and {others[0]} exclude each other in Slurm, which gives a job "
                "either whole GPUs or part of one. Keep one."
            )
        fields["gpus"] = fields["nodes"]
    if not fields["gpus"]:
        fields = {name: value for name, value in fields.items() if name not in _ONLY_WITH_GPUS}
        doubts = [*doubts, *_signs_of_a_gpu(settings)]
    elif any(setting.source == "nvidia_gpu" and setting.value for setting in settings):
        if _rule_sets("vendor", chosen) and fields["vendor"] != "nvidia":
            raise _disagreement("nvidia_gpu", chosen["vendor"].written)
        fields["vendor"] = "nvidia"
    if "cpus_per_gpu" in fields and fields.pop("cpus_per_task", None):
        notes.append("cpus_per_gpu is used in place of cpus_per_task; Slurm takes only one")
    _refuse_contradictions(fields, chosen)
    _refuse_doubts(doubts, chosen, set(map(field_of, unknown)), has_gpus=bool(fields["gpus"]))
    if fields["tasks"] > 1 and fields.pop("threads", None):  # it may as well count all the tasks
        notes.append(f"{chosen['threads'].written} is not sent; for each task, set cpus_per_task")
    fields["threads"] = max(1, threads, fields.get("threads", 1))
    return Request(**fields, **lists, notes=tuple(notes))


def _signs_of_a_gpu(settings: list[Setting]) -> Iterator[Doubt]:
    """Find the rule's own settings that make sense only for a job with a GPU."""
    for each in settings:
        if each.field in ("partition", "qos", "constraint"):
            terms = each.value.split("&") if each.field == "constraint" else [each.value]
            is_sign = any(all(map(mentions_gpu, re.split("[,|]", term))) for term in terms)
        elif each.field == "other_gres":
            is_sign = mentions_gpu(each.value[0]) and not each.value[0].endswith(":0")
        elif each.field == "extra":
            is_sign = bool(re.match(r"--gpu|--tres\S*gpu", each.value[0]))
        else:
            is_sign = "_per_gpu" in each.field and each.value > 0
        if is_sign and each.priority > Priority.DEFAULT:
            yield no_gpu_doubt(each.written)


def _refuse_doubts(
    doubts: list[Doubt], chosen: Mapping[str, Setting], unknown: set[str | None], *, has_gpus: bool
) -> None:
    """Refuse a resource that cannot be read, unless another one says what the job needs."""
    for doubt in doubts:
        fields = next((group for group in _RELATED if doubt.field in group), (doubt.field,))
        if doubt.field == "gpus" and (has_gpus or unknown.intersection(GPU_PROPERTIES)):
            continue
        if doubt.field in GPU_PROPERTIES and not has_gpus:
            if doubt.priority < Priority.SYNONYM:
                continue
            fields = GPU_COUNTS  # as in gpu=0
        is_set = any(f in chosen and chosen[f].priority >= doubt.priority for f in fields)
        if not (is_set or unknown & {*fields, "extra"}):
            raise RequestError(doubt.message)


def _rule_sets(field: str, chosen: Mapping[str, Setting]) -> bool:
    return field in chosen and chosen[field].priority > Priority.DEFAULT


def _drop_overridden_defaults(settings: list[Setting]) -> list[Setting]:
    """Drop each default that the rule overrides under another name, as mem does mem_mb_per_cpu."""
    own = {s.field: s.value for s in settings if s.priority > Priority.DEFAULT}
    overridden: set[str] = set()
    for related in _RELATED:
        overridden.update(related if own.keys() & related else ())
    if own.get("nodes", 1) > 1 or "gpus_per_task" in own:
        overridden.add("tasks")
    if own.keys() >= {"tasks", "tasks_per_node"} or own.keys() >= {"gpus", "gpus_per_node"}:
        overridden.add("nodes")
    if own.keys() & GPU_PROPERTIES:
        overridden.update(s.field for s in settings if s.field in GPU_COUNTS and s.value == 0)
    return [s for s in settings if s.priority > Priority.DEFAULT or s.field not in overridden]


def _choose(settings: list[Setting], notes: list[str]) -> Setting:
    """Choose among the settings of one field. Those with the highest priority must agree."""
    best, *others = sorted(settings, key=lambda setting: -setting.priority)
    for other in others:
        if _agree(best, other):
            if best.field.endswith("_mib") and other.priority == best.priority:
                best = max(best, other, key=lambda setting: setting.value)
        elif other.priority == best.priority:
            raise _disagreement(best.written, other.written)
        elif other.priority == Priority.SYNONYM:
            notes.append(f"{other.written} is not sent to Slurm; {best.written} is")
    return best


def _agree(one: Setting, other: Setting) -> bool:
    if one.field == "models":
        return set(map(identify, one.value)) == set(map(identify, other.value))
    if one.field.endswith("_mib"):
        return bool(max(one.value, other.value) <= min(one.value, other.value) * _GB_TO_GIB)
    return bool(one.value == other.value)


def _disagreement(*written: str) -> RequestError:
    return RequestError(f"{' and '.join(written)} disagree. Keep one, or make them agree.")


def _resolve_counts(fields: dict[str, Any], chosen: Mapping[str, Setting]) -> None:
    """Replace the per-node and per-GPU counts in `fields` by totals for the whole job."""

    def total(noun: str, **total_by_field: int | None) -> int | None:
        """Return the total that the fields imply. All those that are set must imply the same."""
        totals = {field: n for field, n in total_by_field.items() if field in chosen}
        if len(set(totals.values())) > 1:
            raise _disagreement(
                *(f"{chosen[field].written} ({n} {noun} in all)" for field, n in totals.items())
            )
        return next(iter(totals.values()), None)

    gpus, tasks, nodes = fields.get("gpus"), fields.get("tasks"), fields.get("nodes")
    gpus_per_task = fields.get("gpus_per_task")
    gpus_per_node = fields.pop("gpus_per_node", 0)
    tasks_per_node = fields.pop("tasks_per_node", 0)
    tasks_per_gpu = fields.pop("tasks_per_gpu", 0)
    may_spread = bool(fields.pop("mpi", None)) and not nodes and not tasks_per_node
    if not nodes and tasks and tasks_per_node:
        nodes = math.ceil(tasks / tasks_per_node)
    elif not nodes and gpus and gpus_per_node and chosen["gpus_per_node"].source != "gres":
        nodes = math.ceil(gpus / gpus_per_node)
    nodes = nodes or 1

    tasks = total("tasks", tasks=tasks, tasks_per_node=tasks_per_node * nodes)
    gpus = total("GPUs", gpus=gpus, gpus_per_node=gpus_per_node * nodes)
    if gpus_per_task is not None:
        tasks = tasks or (max(1, gpus // gpus_per_task) if gpus and gpus_per_task else nodes)
        gpu_field = "gpus" if "gpus" in chosen else "gpus_per_node"
        gpus = total("GPUs", **{gpu_field: gpus, "gpus_per_task": gpus_per_task * tasks})
    if gpus is None:  # a rule that only describes a GPU gets one
        gpus = int(any(_rule_sets(field, chosen) for field in GPU_PROPERTIES))
    if gpus and tasks_per_gpu:
        if gpus_per_task and gpus_per_task * tasks_per_gpu != 1:
            raise _disagreement(chosen["gpus_per_task"].written, chosen["tasks_per_gpu"].written)
        task_field = "tasks" if "tasks" in chosen else "tasks_per_node"
        tasks = total("tasks", **{task_field: tasks, "tasks_per_gpu": tasks_per_gpu * gpus})
    tasks = tasks or nodes

    if gpus % nodes:
        even = gpus + nodes - gpus % nodes
        raise RequestError(
            f"gpu={gpus} cannot be split evenly over nodes={nodes}. gpu counts the whole job's "
            f"GPUs: ask for gpu={even}, or change nodes."
        )
    if tasks < nodes or (gpus_per_task and tasks % nodes):
        raise RequestError(
            f"tasks={tasks} cannot be split evenly over nodes={nodes}. tasks counts the whole "
            "job's tasks: use tasks_per_node instead."
        )
    spread = may_spread and tasks > 1 and not gpus
    fixed = bool(chosen.keys() & {"gpus_per_node", "gpus_per_task", *_TASK_COUNTS})
    fields.update(gpus=gpus, tasks=tasks, nodes=nodes, spread=spread, fixes_layout=fixed)


def _refuse_contradictions(fields: Mapping[str, Any], chosen: Mapping[str, Setting]) -> None:
    if "mem_per_cpu_mib" in fields and "mem_per_gpu_mib" in fields:
        raise RequestError(
            f"{chosen['mem_per_cpu_mib'].written} and {chosen['mem_per_gpu_mib'].written} exclude "
            "each other in Slurm. Keep one."
        )
    if "slice_minutes" in fields and not fields.get("resumable"):
        raise RequestError(
            "time_slice stops and restarts the program. Add resumable=True if it continues from "
            "$GPUHPC_CHECKPOINT_DIR, or remove time_slice."
        )
    if "slice_minutes" in fields and "minutes" not in fields:
        raise RequestError("time_slice needs a runtime: the total over all slices.")
    limits = [name for name in ("slice_minutes", "minutes") if name in fields]
    if fields.get("resumable") and limits:
        shortest = min(limits, key=fields.__getitem__)
        if fields.get("checkpoint_seconds", 0) >= fields[shortest] * 60:
            raise RequestError(
                f"{chosen['checkpoint_seconds'].written} leaves no time to work in "
                f"{chosen[shortest].written}: the warning would come at the start. Lower "
                "checkpoint_seconds to the time that a save takes."
            )

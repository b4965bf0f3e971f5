"""The site's rules that Slurm's own settings cannot say, as a job_submit.lua."""

import re
from pathlib import Path

from ..site.model import AccountRule, Route
from .topology import PLAIN_QOS, PREEMPTOR, Topology, Way

_RULES = Path(__file__).with_name("job_submit.lua")


def job_submit_script(topology: Topology) -> str:
    """The site's facts as a table, followed by the rules that read it."""
    site = topology.site
    facts = {
        "name": site.name,
        "default_partition": topology.default_partition,
        "preemptor_partition": PREEMPTOR,
        "cpu_account": _account(site.account_rule(gpu=False)),
        "gpu_account": _account(site.account_rule(gpu=True)),
        "ways": [_way(topology, way) for way in topology.ways],
    }
    return f"local site = {_lua(facts)}\n\n{_RULES.read_text()}"


def _account(rule: AccountRule | None) -> dict[str, object] | None:
    if rule is None:
        return None
    return {"required": rule.required, "glob": rule.pattern, "pattern": _pattern(rule.pattern)}


def _way(topology: Topology, way: Way) -> dict[str, object]:
    route, dialect = way.route, topology.site.dialect_of(way.route)
    fewest_gpus = route.min_gpus_per_node if isinstance(route, Route) else {}
    qos = topology.qos_of(way)
    classes = {name: topology.site.nodes[name] for name in way.classes}
    return {
        "partition": way.partition,
        "gpu": way.is_gpu,
        "qos": dict.fromkeys(qos, True),
        "implied_qos": None if route.qos_names or qos == (PLAIN_QOS,) else qos[0],
        "account": route.account and route.account.lower(),
        "prefix": dialect.constraint_prefix,
        "or_constraints": dialect.or_constraints,
        "gpu_flag": dialect.gpu_flag,
        "task_flag": dialect.task_flag,
        "cpu_flag": dialect.cpu_flag,
        "memory_flag": dialect.memory_flag,
        "classes": [
            {
                "name": name,
                "hosts": ",".join(topology.hosts[name]),
                "min_gpus": fewest_gpus.get(name),
                "max_cores_per_gpu": node.max_cores_per_gpu,
                "min_cores_per_gpu": node.min_cores_per_gpu,
                "max_ram_per_gpu": node.max_ram_per_gpu,
            }
            for name, node in classes.items()
        ],
    }


def _pattern(glob: str) -> str:
    """A glob as a Lua pattern."""

    def translate(match: re.Match[str]) -> str:
        text = match[0]
        if len(text) > 1:
            return text.replace("[!", "[^")
        return {"*": ".*", "?": "."}.get(text, f"%{text}")

    return "^" + re.sub(r"\[[^\]]+\]|[^\w]", translate, glob.lower()) + "$"


def _lua(value: object, indent: str = "") -> str:
    inner = indent + "  "
    if isinstance(value, dict):
        items = [f"[{_lua(k)}] = {_lua(v, inner)}" for k, v in value.items() if v is not None]
    elif isinstance(value, list):
        items = [_lua(item, inner) for item in value]
    elif isinstance(value, str):
        return '"' + re.sub(r'["\\\x00-\x1f]', lambda m: f"\\{ord(m[0]):03}", value) + '"'
    else:
        return str(value).lower()
    return "{\n" + "".join(f"{inner}{item},\n" for item in items) + indent + "}"

"""Which nodes each partition holds. A node's own record leaves out hidden partitions."""

from .commands import Commands, cluster_option


def query_members(commands: Commands, cluster: str | None) -> dict[str, set[str]]:
    argv = ["sinfo", *cluster_option(cluster), "--all", "--noheader", "--Node", "--format=%N|%P"]
    return parse_members(commands.output(argv))


def parse_members(text: str) -> dict[str, set[str]]:
    members: dict[str, set[str]] = {}
    for line in text.splitlines():
        node, bar, partition = line.strip().partition("|")
        if bar and node:
            members.setdefault(partition.removesuffix("*"), set()).add(node)
    return members

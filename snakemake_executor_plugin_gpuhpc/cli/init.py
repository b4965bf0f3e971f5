"""Write a Snakemake profile: for a shipped site, or for the cluster that this runs on.

  gpuhpc init NAME --account my_account
  gpuhpc init --discover

The profile goes where `snakemake --profile NAME` finds it, unless --to is given.
A shipped site is extended, not copied, so it keeps getting gpuhpc's updates.
--discover reads scontrol, sinfo and sacctmgr, and tries each route with
`sbatch --test-only`. It submits nothing, and marks its doubts with CHECK.
"""

import argparse
import re
import shlex
import sys
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path

from ..discovery.cluster import require_slurm, sacct_fault, survey
from ..discovery.draft import discover
from ..discovery.render import DOUBT, render
from ..discovery.trials import Prober
from ..errors import GpuhpcError
from ..site.load import SITE_FILE, load_site, profiles_dir, shipped_sites
from ..site.model import Site
from ..site.profile import (
    CONFIG_FILE,
    config_text,
    refuse_overwriting,
    user_profiles_dir,
    write_profile,
    yaml_text,
)
from ..slurm.commands import Commands
from .output import print_json, progress
from .sites import print_site, site_data

_EXTENSION = """\
format: 1
extends: {name}

# Everything comes from the shipped site (gpuhpc sites {name}) and follows its updates.
# Lines here change it or add to it, such as for a partition that your group owns:
#
# nodes:
#   ours: {{model: l40s, gpus: 4}}
# routes:
#   ours: {{partition: our_partition, nodes: [ours]}}
"""


def account_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@+:-]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a Slurm account")
    return text


def add_account_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--account", type=account_name, metavar="NAME", help="the account to charge"
    )
    parser.add_argument(
        "--gpu-account", type=account_name, metavar="NAME", help="for GPU jobs, if it differs"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("name", nargs="?", metavar="NAME", help="a shipped site (gpuhpc sites)")
    which.add_argument("--discover", action="store_true", help="learn the site from this cluster")
    parser.add_argument("--to", type=Path, metavar="DIR", help="the profile's folder")
    add_account_arguments(parser)
    parser.add_argument("--copy", action="store_true", help="copy the shipped site file whole")
    parser.add_argument("--force", action="store_true", help="replace a profile that is there")
    parser.add_argument("--json", action="store_true", help="print what was written as JSON")


def run(args: argparse.Namespace) -> int:
    if args.discover and args.copy:
        raise GpuhpcError("--copy is for a shipped site; --discover always writes a whole file.")
    folder, doubts, left_out = _discovered(args) if args.discover else (*_shipped(args), [])
    site = load_site(folder / SITE_FILE)
    # A folder of that name here would be found first.
    by_name = not args.to and not Path(folder.name).exists()
    profile = folder.name if by_name else str(folder)
    if args.json:
        written = {"profile": profile, "directory": str(folder.absolute())}
        print_json(written | {"check": doubts, "left_out": left_out, "site": site_data(site)})
        return 0
    if args.discover:
        print_site(site)
        print()
    for label, lines in (("Left out", left_out), (DOUBT, doubts)):
        for line in lines:
            print(f"{label}: {line}")
    print(f"Wrote {CONFIG_FILE} and {SITE_FILE} in {folder}. Next:")
    print(f"  gpuhpc doctor --profile {shlex.quote(profile)}")
    print(f"  snakemake --profile {shlex.quote(profile)}")
    return 0


def _folder(args: argparse.Namespace, name: str) -> Path:
    folder: Path = args.to.expanduser() if args.to else user_profiles_dir() / name
    refuse_overwriting(folder, force=args.force)
    return folder


def _shipped(args: argparse.Namespace) -> tuple[Path, list[str]]:
    name = args.name.lower()
    if name not in shipped_sites():
        raise GpuhpcError(
            f"no shipped site {args.name!r}; there are {', '.join(shipped_sites())}. "
            "For another cluster, run gpuhpc init --discover on its login node."
        )
    folder = _folder(args, name)
    source = profiles_dir() / name / SITE_FILE
    site_text = source.read_text() if args.copy else _EXTENSION.format(name=yaml_text(name))
    config = config_text(name, args.account, args.gpu_account)
    write_profile(folder, {CONFIG_FILE: config, SITE_FILE: site_text})
    return folder, _account_doubts(load_site(source), args)


def _account_doubts(site: Site, args: argparse.Namespace) -> list[str]:
    doubts = []
    for flag, rule, given in (
        ("account", site.account, args.account),
        ("gpu-account", site.gpu_account, args.gpu_account or args.account),
    ):
        if rule and given and not fnmatchcase(given, rule.pattern):
            doubts.append(f"{site.name} wants a --{flag} like {rule.pattern}, not {given}")
        elif rule and rule.required and not given:
            doubts.append(
                f"{site.name} needs an account. Unless just one of yours matches {rule.pattern}, "
                f"set gpuhpc-{flag} in {CONFIG_FILE}"
            )
    return doubts


def _discovered(args: argparse.Namespace) -> tuple[Path, list[str], list[str]]:
    require_slurm()
    commands = Commands()
    with progress("Reading nodes, partitions and QoS"):
        cluster = survey(commands)
    folder = _folder(args, cluster.name)
    if cluster.name in shipped_sites():
        print(f"A site named {cluster.name} is also shipped: see gpuhpc sites.", file=sys.stderr)
    with progress("Trying each route with sbatch --test-only"):
        draft = discover(cluster, Prober(commands), args.account, args.gpu_account)
    version = cluster.config.get("SLURM_VERSION", "of unknown version")
    provenance = {
        "source": f"gpuhpc init --discover, on Slurm {version}",
        "date": date.today().isoformat(),
        "confidence": "Read from the cluster, for one user; no job was run",
        "accounting": sacct_fault(commands) is None,
    }
    draft.site = draft.site.model_copy(update=provenance)
    config = config_text(None, draft.account, draft.gpu_account)
    write_profile(folder, {CONFIG_FILE: config, SITE_FILE: render(draft)})
    doubts = [str(remark) for remark in draft.remarks if remark.is_doubt]
    return folder, doubts, list(dict.fromkeys(draft.left_out))

"""Choose the account that a job is charged to."""

import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache

from ..errors import BackendError, GpuhpcError
from ..placement.place import AccountSource
from ..site.model import AccountRule, Site
from ..slurm.variables import ACCOUNT
from .backends import Backend

_ROOT_ACCOUNT = "root"  # the top of every account tree, which is never charged
# Called with the site's rule and the flag that would have given the account.
Fallback = Callable[[AccountRule, str], str]


def account_source(
    site: Site, account: str | None, gpu_account: str | None, fallback: Fallback
) -> AccountSource:
    """Use the account that the user gave or exported, or else `fallback` if one is required."""
    exported = os.environ.get(ACCOUNT)

    @cache
    def account_for(gpu: bool, of_route: AccountRule | None = None) -> str | None:
        given = str((gpu_account if gpu else None) or account or "")
        rule = of_route or site.account_rule(gpu=gpu)
        if not rule:
            return given or exported or None
        # The user's account is for the whole site, so it need not suit a route with its own rule.
        if given and (not of_route or rule.matches(rule.completed(given))):
            return rule.completed(given)
        if exported and rule.matches(rule.completed(exported)):
            return rule.completed(exported)
        is_for_gpus = gpu and rule is not site.account
        flag = "--gpuhpc-gpu-account" if is_for_gpus else "--gpuhpc-account"
        return fallback(rule, flag) if rule.required else None

    return account_for


def users_only_account(backend: Backend, site: Site) -> Fallback:
    """Make a fallback that takes the user's account if just one matches the site's pattern."""
    accounts = cache(backend.accounts)

    def is_candidate(name: str, rule: AccountRule) -> bool:
        for_gpus = site.gpu_account
        is_kept_for_gpus = (
            for_gpus is not None
            and rule is site.account
            and for_gpus.pattern not in ("*", rule.pattern)
            and fnmatchcase(name, for_gpus.pattern)
        )
        return rule.matches(name) and not is_kept_for_gpus and name != _ROOT_ACCOUNT

    def find(rule: AccountRule, flag: str) -> str:
        variable = "SNAKEMAKE_" + flag.removeprefix("--").replace("-", "_").upper()
        remedy = f"Give one with {flag} NAME or ${variable}."
        try:
            matching = [name for name in accounts() if is_candidate(name, rule)]
        except BackendError as error:
            raise GpuhpcError(f"{site.name} needs an account, and {error}. {remedy}") from None
        if len(matching) == 1:
            return matching[0]
        wanted = rule.completed(rule.pattern)
        found = (
            f"you have several: {', '.join(matching)}"
            if matching
            else f"none of yours ({', '.join(accounts()) or 'none found'}) matches {wanted}"
        )
        raise GpuhpcError(f"{site.name} needs an account, and {found}. {remedy}")

    return find

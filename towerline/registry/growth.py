"""How fast a root grows under a schedule."""

from rich.filesize import decimal

from towerline.registry.checksums import files_of_part
from towerline.registry.versions import Registry

_RUN_FILES = ("record.json", "report.html")


def growth_note(registry: Registry, runs_per_year: float, keep_versions: int | None) -> str:
    """One or two sentences, from the sizes in the live version's manifest."""
    runs = f"{runs_per_year:,.0f} runs a year" if runs_per_year >= 1.5 else "one run a year"
    if (live := registry.live()) is None:
        kept = (
            f"the root will keep {keep_versions:,} of them"
            if keep_versions
            else "none is deleted unless you set retention.keep_versions"
        )
        return (
            "The root has no version yet, so its growth cannot be estimated. With "
            f"{runs}, each that finds new data stores two models with every user's history, and "
            f"{kept}."
        )
    others = {"lists": "bulk lists", "artifacts": "the pipeline's artifacts"}
    held = [name for folder, name in others.items() if registry.storage.folders(folder)]
    besides = f", not counting {' and '.join(held)}" if held else ""
    records = sum(file.size for part in _RUN_FILES for file in files_of_part(live, part).values())
    if keep_versions:
        return (
            f"A version takes {decimal(live.size)}, so the {keep_versions:,} that are kept take "
            f"about {decimal(keep_versions * live.size)}{besides}. With {runs}, their records and "
            f"reports add up to {decimal(round(runs_per_year * records))} a year."
        )
    yearly = decimal(round(runs_per_year * (live.size + records)))
    return (
        f"A version takes {decimal(live.size)}, so with {runs} the root grows by up to {yearly} a "
        f"year{besides}. None is deleted unless you set retention.keep_versions."
    )

"""`offpolicy estimators`."""

import click


@click.command()
def estimators() -> None:
    """List the estimators, with their other names and what each assumes.

    \b
    Example:
      offpolicy estimators
    """
    from offpolicy.estimators.catalog import descriptions
    from offpolicy.estimators.item_groups import OVER_GROUPS
    from offpolicy.estimators.lists import LIST_ESTIMATORS
    from offpolicy.printing.outline import Line
    from offpolicy.printing.terminal import show

    sections = []
    of_lists = [each for each in LIST_ESTIMATORS if each.form == "ordinary"]
    for each in [*descriptions(), *OVER_GROUPS, *of_lists]:
        names = ", ".join([each.name, *each.other_names])
        sections.append([Line(f"{names}: {each.title}"), Line(each.assumption, "aside")])
    forms = "is for lists, as are the four above it. Add _sn to self-normalize one, or _dr."
    show([*sections, [Line(f"{of_lists[-1].name} {forms}", "aside")]])

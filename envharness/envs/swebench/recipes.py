"""How each repository's tests are run, for rows of the older format, which do not say."""

import shlex
from typing import NamedTuple

from envharness.core.errors import InputError
from envharness.envs.swebench.instances import Instance, changed_files

_DATA_SUFFIXES = tuple(".json .png csv .txt .md .jpg .jpeg .pkl .yml .yaml .toml".split())
_PIP = "python -m pip install"
_UTF8 = "export LANG=en_US.UTF-8 LC_ALL=en_US.UTF-8 LANGUAGE=en_US:en"


class Recipe(NamedTuple):
    parser: str
    test: str = "pytest -rA"
    install: str = f"{_PIP} -e ."


_RECIPES = {
    "astropy/astropy": Recipe("astropy", install=f"{_PIP} -e .[test] --verbose"),
    "django/django": Recipe(
        "django", "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1"
    ),
    "matplotlib/matplotlib": Recipe("matplotlib"),
    "mwaskom/seaborn": Recipe("seaborn", "pytest --no-header -rA", f"{_PIP} -e .[dev]"),
    "pallets/flask": Recipe("flask"),
    "psf/requests": Recipe("requests", install=f"{_PIP} ."),
    "pydata/xarray": Recipe("xarray"),
    "pylint-dev/pylint": Recipe("pylint"),
    "pytest-dev/pytest": Recipe("pytest"),
    "scikit-learn/scikit-learn": Recipe(
        "scikit", install=f"{_PIP} -v --no-use-pep517 --no-build-isolation -e ."
    ),
    "sphinx-doc/sphinx": Recipe("sphinx", "tox --current-env -epy39 -v --", f"{_PIP} -e .[test]"),
    "sympy/sympy": Recipe(
        "sympy", "PYTHONWARNINGS='ignore::UserWarning,ignore::SyntaxWarning' bin/test -C --verbose"
    ),
}


def recipe_for(instance: Instance) -> Recipe:
    if not (recipe := _RECIPES.get(instance.repo)):
        raise InputError(
            f"{instance.instance_id} does not say how the tests of {instance.repo} are run. Give "
            "its row `eval_script` and `log_parser`, as the current SWE-bench data sets do."
        )
    version = tuple(int(part) for part in instance.version.split(".") if part.isdecimal())
    match recipe.parser:
        case "astropy" if () < version < (2,):
            return recipe._replace(test="pytest -rA -vv -o console_output_style=classic --tb=no")
        case "django" if version == (1, 9):
            return Recipe("django", "./tests/runtests.py --verbosity 2", _old_django_install())
        case "django" if (1, 7) <= version < (3,):
            return recipe._replace(install=_old_django_install())
        case "django" if () < version < (1, 7):
            return recipe._replace(install="python setup.py install")
        case "django" if (3,) <= version < (4,):
            locale = "sed -i '/en_US.UTF-8/s/^# //g' /etc/locale.gen && locale-gen"
            return recipe._replace(install=f"{locale}; {_UTF8}; {recipe.install}")
        case "matplotlib" if version >= (3, 8):
            return recipe._replace(install=f'{_PIP} --no-build-isolation -e ".[dev]"')
        case "matplotlib" if () < version < (3,):
            return recipe._replace(install="python setup.py build; python setup.py install")
        case "seaborn" if version == (0, 11):
            return recipe._replace(install=f"{_PIP} -e .")
    return recipe


def _old_django_install() -> str:
    return f"{_UTF8} PYTHONIOENCODING=utf8; python setup.py install"


def _test_targets(instance: Instance) -> list[str]:
    paths = [p for p in changed_files(instance.test_patch) if not p.endswith(_DATA_SUFFIXES)]
    renamed = {line[12:] for line in instance.test_patch.split("\n") if line[:12] == "rename from "}
    paths = [path for path in paths if path not in renamed]
    if instance.repo == "django/django":  # Its runner takes modules.
        return [p.removesuffix(".py").removeprefix("tests/").replace("/", ".") for p in paths]
    return paths


def apply_command(patch: str, *flags: str) -> str:
    """A shell command that applies `patch`, whatever it holds."""
    end = "END_OF_PATCH"
    while end in patch:
        end += "_"
    body = patch.removesuffix("\n")
    return f"{shlex.join(['git', 'apply', *flags])} <<'{end}'\n{body}\n{end}"


def completed(instance: Instance) -> Instance:
    """The row in the newer format. The test files must be untouched when its script starts."""
    if instance.eval_script and instance.log_parser:
        return instance
    recipe = recipe_for(instance)
    script = [
        recipe.install,
        apply_command(instance.test_patch, "-v"),
        "[ $? = 0 ] || exit 1",
        ": '>>>>> Start Test Output'",
        f"{recipe.test} {shlex.join(_test_targets(instance))}",
        ": '>>>>> End Test Output'",
    ]
    return instance.model_copy(
        update={
            "eval_script": instance.eval_script or "\n".join(script),
            "log_parser": instance.log_parser or f"parse_log_{recipe.parser}",
        }
    )

"""The record of what happened, read from the data files of the `ai-economist` project."""

import datetime as dt
import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from warpenv.errors import describe_invalid

NOTICE = "This is a research benchmark, not guidance for real policy."
CONSTANTS, PUBLISHED_FIT, SERIES = "model_constants.json", "fitted_params.json", "real_world_data.npz"
DATA_FILES = (CONSTANTS, PUBLISHED_FIT, SERIES)
FIRST_DATE = dt.date(2020, 1, 1)  # of row 0 in every series
COMPARTMENTS = ("susceptible", "infected", "recovered", "vaccinated", "unemployed")
_FOLDER_IN_WHEEL = "ai_economist/datasets/covid19_datasets/data_and_fitted_params/"
_MAX_FILE_BYTES = 100_000_000
_NOISE = 0.01  # the share of a state's people by which a count may be impossible, and still be usable

Model = TypeVar("Model", bound=BaseModel)
Fraction = Annotated[float, Field(ge=0, le=1)]


class Constants(BaseModel):
    """The figures in `model_constants.json` that the model needs."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    state_names: dict[int, str] = Field(alias="US_STATE_IDX_TO_STATE_NAME")
    population: tuple[PositiveInt, ...] = Field(alias="US_STATE_POPULATION", min_length=1)
    us_population: PositiveInt = Field(alias="US_POPULATION")
    gdp_per_capita: PositiveFloat = Field(alias="GDP_PER_CAPITA")
    num_levels: int = Field(alias="NUM_STRINGENCY_LEVELS", ge=2, le=100)
    recovery_rate: Fraction = Field(alias="SIR_GAMMA")
    mortality: Fraction = Field(alias="SIR_MORTALITY")


@dataclass(frozen=True)
class Record:
    """Daily series from `FIRST_DATE` on. Missing figures are NaN."""

    constants: Constants
    levels: np.ndarray  # (days, states) stringency; a missing day keeps the level before it
    payments: np.ndarray  # (days,) federal direct payments, dollars
    deaths: np.ndarray  # (days, states) cumulative, as reported
    compartments: dict[str, np.ndarray]  # (days, states) people, for each of COMPARTMENTS

    @property
    def state_names(self) -> tuple[str, ...]:
        """In the order of every series' columns."""
        return tuple(name for _, name in sorted(self.constants.state_names.items()))

    @property
    def population(self) -> np.ndarray:
        """(states,) people."""
        return np.array(self.constants.population, float)

    def row(self, date: dt.date) -> int:
        """A day's row in every series."""
        return (date - FIRST_DATE).days

    def date(self, row: int) -> dt.date:
        """The day of a row."""
        return FIRST_DATE + dt.timedelta(int(row))

    def start_conditions(self, start_date: dt.date) -> dict[str, np.ndarray]:
        """The people in each compartment on a day. Estimates that are slightly negative become 0."""
        usable = self._usable_rows()
        if self.row(start_date) not in usable:
            raise ValueError(f"start_date {start_date} has no usable data: {self._describe(usable)}")
        return {name: series[self.row(start_date)].clip(0) for name, series in self.compartments.items()}

    def first_usable(self, date: dt.date) -> dt.date:
        """The first day, from `date` on, that a simulation can start from; `date` if there is none."""
        later = [row for row in self._usable_rows() if row >= self.row(date)]
        return self.date(later[0]) if later else date

    def levels_up_to(self, date: dt.date, days: int) -> np.ndarray:
        """The levels of `date` and of the `days` before it, (days + 1, states); 1 before the record."""
        padded = np.pad(self.levels[: self.row(date) + 1], [(days, 0), (0, 0)], constant_values=1)
        return padded[-days - 1 :]

    def until(self, date: dt.date) -> "Record":
        """The record without the days after `date`."""
        kept = slice(max(0, self.row(date) + 1))
        series = {name: getattr(self, name)[kept] for name in ("levels", "payments", "deaths")}
        return replace(self, **series, compartments={name: x[kept] for name, x in self.compartments.items()})

    def days_after(self, start_date: dt.date) -> int:
        """The steps from `start_date` to the last day that has figures for both deaths and unemployment."""
        known = (np.isfinite(self.deaths) & np.isfinite(self.compartments["unemployed"])).any(axis=1)
        days = int(np.flatnonzero(known).max(initial=-1)) - self.row(start_date)
        if days < 1 or start_date < FIRST_DATE:
            raise ValueError(f"the record has no deaths and unemployment to follow start_date {start_date}")
        return days

    def outcomes(self, start_date: dt.date, days: int) -> dict[str, np.ndarray]:
        """The deaths and the unemployed of days 0 to `days`, (days + 1, states) people."""
        rows = slice(self.row(start_date), self.row(start_date) + days + 1)
        return {"deaths": self.deaths[rows], "unemployed": self.compartments["unemployed"][rows]}

    def levels_played(self, start_date: dt.date, days: int) -> np.ndarray:
        """The levels that steps 1 to `days` of a replay set, (days, states): each that of the day before."""
        return self.levels[self.row(start_date) :][:days]

    def _usable_rows(self) -> np.ndarray:
        shares = np.stack(list(self.compartments.values())) / self.population
        # Vaccinations are cumulative, so a count far above a later one is a reporting error.
        vaccinated = self.compartments["vaccinated"] / self.population
        excess = vaccinated - np.fmin.accumulate(vaccinated[::-1])[::-1]
        return np.flatnonzero((shares > -_NOISE).all(axis=(0, 2)) & (excess < _NOISE).all(axis=1))

    def _describe(self, rows: np.ndarray) -> str:
        if not len(rows):
            return "no day of the record is complete"
        spans = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        return "choose from " + ", or ".join(f"{self.date(s[0])} to {self.date(s[-1])}" for s in spans)


def rates(people: Mapping[str, np.ndarray], population: np.ndarray) -> dict[str, np.ndarray]:
    """The two outcomes in the units in which they are compared."""
    return {
        "deaths_per_100k": people["deaths"] * (1e5 / population),
        "unemployment_percent": people["unemployed"] * (100 / population),
    }


def root_mean_square(errors: np.ndarray) -> float:
    """Over the entries that are not missing; NaN if all are."""
    known = errors[np.isfinite(errors)]
    return float(np.sqrt(np.mean(known**2))) if known.size else np.nan


def is_data_source(path: Path) -> bool:
    """Whether `path` stands for the data files: a folder, or a wheel that holds them."""
    return path.is_dir() or path.suffix.lower() in (".whl", ".zip")


def read_record(source: str | Path) -> Record:
    """Read the record from a folder of the data files, or from the `ai-economist` wheel.

    Raises ValueError for a file that is missing or malformed.
    """
    source = Path(source).expanduser()
    constants = read_json(source, CONSTANTS, Constants)
    states = len(constants.population)
    if sorted(constants.state_names) != list(range(states)):
        raise ValueError(f"{source / CONSTANTS} must name states 0 to {states - 1}, one for each population")
    content = _read_bytes(source, SERIES)
    try:
        return _parse_series(content, constants)
    except (ValueError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{source / SERIES} is malformed: {error}") from error


def read_json(source: Path, name: str, model: type[Model]) -> Model:
    """One of the JSON data files, checked against `model`."""
    return parse_json(_read_bytes(source, name), model, source / name)


def parse_json(content: bytes, model: type[Model], path: Path) -> Model:
    """The JSON `content` as a `model`. A failure is a ValueError that names `path`."""
    try:
        return validate(json.loads(content), model, path)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error


def validate(values: Any, model: type[Model], path: Path) -> Model:
    """Check `values` against `model`; a failure is a short ValueError that names the file and the field."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise ValueError(f"{path} is malformed: {describe_invalid(error)}") from error


def _read_bytes(source: Path, name: str) -> bytes:
    if not source.exists():
        raise ValueError(f"{source} does not exist")
    try:
        folder = source if source.is_dir() else zipfile.Path(source, _FOLDER_IN_WHEEL)
        if not (folder / name).is_file():
            raise ValueError(f"{name} is missing from {source}")
        with (folder / name).open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{source} is neither a folder of data files nor a sound wheel: {error}") from error
    if len(content) > _MAX_FILE_BYTES:
        raise ValueError(f"{source / name} is larger than {_MAX_FILE_BYTES:,} bytes")
    return content


def _parse_series(content: bytes, constants: Constants) -> Record:
    widths = dict.fromkeys(("policy", "deaths", *COMPARTMENTS), len(constants.population)) | {"subsidy": 1}
    if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) > _MAX_FILE_BYTES:
        raise ValueError(f"it unpacks to more than {_MAX_FILE_BYTES:,} bytes")
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        if missing := [name for name in widths if name not in archive]:
            raise ValueError(f"it has no array named {', '.join(missing)}")
        series = {name: np.asarray(archive[name], float) for name in widths}
    days = len(series["policy"])
    for name, values in series.items():
        if values.shape != (days, widths[name]):
            raise ValueError(f"{name} has shape {values.shape}, expected {(days, widths[name])}")
        values[np.isinf(values)] = np.nan

    policy = series["policy"]
    known = ~np.isnan(policy)
    if not np.isin(policy[known], range(1, constants.num_levels + 1)).all():
        raise ValueError(f"policy must hold whole levels from 1 to {constants.num_levels}")
    last_known = np.maximum.accumulate(known * np.arange(days)[:, None])
    return Record(
        constants=constants,
        levels=np.nan_to_num(np.take_along_axis(policy, last_known, 0), nan=1).astype(np.int64),
        payments=np.nan_to_num(series["subsidy"][:, 0]),
        deaths=series["deaths"],
        compartments={name: series[name] for name in COMPARTMENTS},
    )

"""Times calendar groups and area weights beside CDO, and at ten times the length. Give it a folder."""

import os
import sys

from jobs import Job
from run import growth, table

MONTHS, AREA = "--op mean --resample time=month -o out.nc", "--op mean --weights area -o out.nc"
TABLE = [
    Job(f"reduce years.nc {MONTHS}", "$ cdo -s monmean years.nc peer.nc", 1.5, "CDO", tolerance=1e-6),
    Job(f"reduce years.nc {AREA}", "$ cdo -s fldmean years.nc peer.nc", 1.5, "CDO", tolerance=1e-6),
]
GROWTH = [(f"reduce X {words}", 12, 150) for words in (MONTHS, AREA)]

if __name__ == "__main__":
    os.chdir(sys.argv[1])
    held = [*table(bool, 3, TABLE), *growth(bool, 2, GROWTH, ("season.nc", "years.nc"))]
    sys.exit(not all(held))

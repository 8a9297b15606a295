"""The command ``zfree-fast``."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from zfree_fast import Potts, load, read_alignment, read_plmc
from zfree_fast.command import main

from .. import families
from ..potts.plmc_reader import parts

FAMILY = (
    ">other\nMKLVEW\n>wild_type/5-9\nMRL-EW\n>odd\nMXLVEW\n>a\n-RIVDW\n>b\nMRIVDF\n>c\nMKLVEF\n"
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Return a function that runs a line, checks its status, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    Path("family.fasta").write_text(FAMILY)

    def call(line, *more, status=0):
        try:
            returned = main([*line.split(), *map(str, more)])
        except SystemExit as stop:
            returned = stop.code
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return call


@pytest.fixture
def fitted(run):
    run("potts -o model --save model.zf -f wild -g -le 0.1 family.fasta")
    return read_plmc("model")


def test_the_report_has_plmcs_lines(run):
    lines = run("potts -f wild -g -m 2 -le 0.1 -t 0.3 -n 1 family.fasta").err.splitlines()
    assert lines[:6] == [
        "Found focus wild as sequence 2",
        "5 valid sequences out of 6 ",
        "5 sites out of 6",
        "Region starts at 5",
        "Effective number of samples: 3.3\t(70% identical neighborhood = 1.000 samples)",
        "iter\ttime\tcond\tfx\t-loglk\t||h||\t||e||",
    ]
    assert all(re.fullmatch(r"\d(\t\d+\.\d+){6}", line) for line in lines[6:8])
    assert lines[8:] == ["Gradient optimization: MAXIMUMITERATION"]


@pytest.mark.parametrize("penalty", [0, 0.1])
def test_the_table_describes_the_model(run, penalty):
    last = run(f"potts -o model -m 9 -le {penalty} family.fasta").err.splitlines()[-2]
    objective, loss, *norms = map(float, last.split("\t")[3:])
    found = parts(Path("model"))
    fields, couplings = (np.linalg.norm(found[name]) for name in ("fields", "couplings"))
    assert norms == pytest.approx([fields, couplings], abs=0.051)
    assert objective - loss == pytest.approx(0.01 * fields**2 + penalty * couplings**2, abs=0.11)


def test_it_agrees_with_plmc(run):
    run(
        "potts -c pairs -o model -le 2.2 -lh 0.01 -m 500 -g -f target", families.path("small.fasta")
    )
    ours, theirs = (
        [line.rsplit(" ", 1) for line in path.read_text().splitlines()]
        for path in (Path("pairs"), families.path("small.plmc.couplings", "expected"))
    )
    assert [start for start, _ in ours] == [start for start, _ in theirs]
    assert max(abs(float(a[1]) - float(b[1])) for a, b in zip(ours, theirs, strict=True)) < 0.002
    ours, theirs = parts(Path("model")), parts(families.path("small.plmc.model", "expected"))
    for name in "counts", "alphabet", "neighbours", "focus", "positions":
        assert ours[name] == theirs[name]
    for name, error in (
        ("reals", 1e-4),
        ("rates", 1e-6),
        ("pair_marginals", 1e-6),
        ("couplings", 0.002),
    ):
        np.testing.assert_allclose(ours[name], theirs[name], atol=error)


def test_dhfrs_top_pairs_are_plmcs(run):
    run("potts -c pairs -le 16 -m 100 -g -f DYR_ECOLI", families.path("DHFR.a2m"))
    published = families.path("DHFR.plmc_upstream.couplings", "expected")
    ours, theirs = (set(np.loadtxt(x, usecols=5).argsort()[-159:]) for x in ("pairs", published))
    assert len(ours & theirs) >= 158


def test_weights_can_be_saved_and_read(run):
    run("potts -c first -s 2 --save-weights weights -le 1 family.fasta")
    assert np.loadtxt("weights").tolist() == [1, 2, 0, 2, 2, 1]
    run("potts -c second -w weights -le 1 family.fasta")
    assert Path("first").read_text() == Path("second").read_text()
    assert "samples: 5.0" in run("potts -t -1 family.fasta").err


def test_every_output(run):
    flags = "--method sml --ccmpred matrix --save saved --contact-map map.svg -a -KLMRVEWIDF -le 1"
    run(f"potts {flags} family.fasta")
    model = load("saved")
    assert (model.method_, model.alphabet_) == ("sml", "-KLMRVEWIDF")
    assert np.loadtxt("matrix").shape == (6, 6)
    assert "<svg" in Path("map.svg").read_text()


def test_rna_as_in_plmcs_example(run):
    Path("rna.fasta").write_text(">a\nACGU\n>b\nA.GC\n>c\nUCNA\n")
    assert "2 valid sequences out of 3" in run("potts -o model -a .ACGU rna.fasta").err
    assert read_plmc("model").alphabet_ == ".ACGU"


def test_an_alphabet_may_start_with_its_dash(run):
    Path("rna.fasta").write_text(">a\nACGU\n>b\nA-GC\n")
    run("potts -o model -a -ACGU rna.fasta")
    assert read_plmc("model").alphabet_ == "-ACGU"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("potts --fast family.fasta", "plmc's --fast, .* is not supported"),
        ("potts -lg 1 family.fasta", "plmc's -lg, .* is not supported"),
        ("potts -le nan family.fasta", "nan is not a number of at least 0"),
        ("potts -c pairs nothing.fasta", "nothing.fasta: No such file"),
        ("potts -c pairs -f nobody family.fasta", "focus='nobody' is neither"),
        ("potts -c pairs -a .ACGU family.fasta", "Every sequence has a letter"),
        ("potts -c pairs -o nowhere/model family.fasta", "nowhere"),
        ("potts -c pairs -o . family.fasta", "is not a regular file"),
        ("potts -c family.fasta family.fasta", "is an input or another output"),
        ("potts -c pairs -o pairs family.fasta", "is an input or another output"),
        ("potts --contact-map map.doc family.fasta", "must end in .png"),
        ("sample family.fasta", "is not plmc's model"),
    ],
)
def test_an_error_is_one_line_and_comes_before_the_fit(run, line, message):
    refused = "--fast" in line or "-l" in line
    error = run(line, status=2 if refused else 1).err
    assert re.fullmatch(f"zfree-fast.*: error: .*{message}.*\n", error)
    assert [path.name for path in Path().iterdir()] == ["family.fasta"]
    assert Path("family.fasta").read_text() == FAMILY


def test_an_interrupt_leaves_the_old_file(run, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    Path("weights").write_text("old")
    monkeypatch.setattr(np, "savetxt", interrupt)
    assert "interrupted" in run("potts --save-weights weights family.fasta", status=130).err
    assert {path.name for path in Path().iterdir()} == {"family.fasta", "weights"}
    assert Path("weights").read_text() == "old"


@pytest.mark.parametrize("model", ["model", "model.zf"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_mutants_gain_a_column_and_keep_their_text(run, fitted, model, delimiter):
    rows = [
        ["id", "Mutant", "note"],
        ["007", "R6K", "NA"],
        ["1e5", "R6K,L7I", "naïve\nline"],
        ["-1.50", "A1C", "=A1+1"],
    ]
    with Path("table.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    warnings = run(f"mutants {model} table.csv -o table.csv").err
    with Path("table.csv").open(newline="", encoding="utf-8-sig") as file:
        written = list(csv.reader(file, delimiter=delimiter))
    rows[-1][-1] = "'=A1+1"
    assert [row[:-1] for row in written] == rows
    assert (written[0][-1], written[-1][-1]) == ("score", "")
    scores = [float(row[-1]) for row in written[1:3]]
    assert scores == pytest.approx(fitted.score_mutants(["R6K", "R6K,L7I"]), abs=1e-4)
    assert "1 of the 3 mutants" in warnings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mutant\nK6R\n", "has R at 6, and not K"),
        ("R6K\nL7I\n", "Add a header"),
        ("a,b\n1,2\n", "Name it with --column"),
        ("mutant,x\nR6K,L7I,1\n", "Line 2: 3 cells under a header of 2"),
        ("mutant,score\nR6K,1\n", "Choose another with --name"),
        ("", "holds no table"),
        ("parent\nWT\nWT\n", "Name it with --column"),
        ("mutant\nWT\nM1A\nR2K\n", "Set --offset"),
        ('mutant,x\nR6K,"open\nL7I,1\n', "unexpected end"),
    ],
)
def test_bad_tables_name_the_cause(run, fitted, text, message):
    Path("table.csv").write_text(text)
    assert message in run("mutants model table.csv -o table.csv", status=1).err
    assert Path("table.csv").read_text() == text


@pytest.mark.parametrize(
    "written",
    [
        "\ufeffmutant,by<,score>\r\nR6K,Müller<,{}>\r\n",
        "parent,change<,score>\nWT,WT<,0>\nWT,R6K<,{}>\nWT,<,>\nWT,control<,>\n",
        "hgvs_nt,hgvs_pro<,score>\nc.1A>G,NA<,>\n_wt,_wt<,0>\nc.17G>A,p.Arg6Lys<,{}>\n",
        "mutant;fit<;score>\nR6K;-0,25<;{comma}>\n",
        'mutant,fit<,score>\nR6K,"0,5"<,"{comma}">\n',
        'mutant,reads<,score>\nR6K,"1,250"<,{}>\n',
        'change\tfit (a, b; c)<\tscore>\nR6K\t"top" one<\t{}>\n',
        "#,change<,score>\n1,NA<,>\n2,R6K<,{}>\n",
        "Scan,,\n,,\n,change,fit<,score>\n0,R6K,1<,{}>\nTotal<,,,>\n",
        "# run,<'>=A1,-2\nchange,x<,score>\nR6K,<'>+1+1<,{}>\nR6K,<'>-2*3<,{}>\nR6K,<'>@A1<,{}>\n",
        'mutant,x<,score>\nR6K,"a\rb"<,{}>\nR6K,-5%<,{}>\nR6K,+/-<,{}>\n',
        "mutant<,score>\nR6K;L7L<,{}>\n",
    ],
)
def test_a_table_gains_only_what_is_in_angle_brackets(run, fitted, written):
    added = re.compile("<(.*?)>")
    Path("table.csv").write_bytes(added.sub("", written).encode())
    score = f"{fitted.score_mutants('R6K'):.6g}"
    wanted = added.sub(r"\1", written).format(*[score] * 3, comma=score.replace(".", ","))
    assert run("mutants model table.csv").out == wanted


def test_mavedbs_names_with_an_offset(run, fitted):
    names = "p.Arg2Lys p.[Arg2Lys;Leu3Ile] NP_1.1:p.(Leu3Ile) p.Arg2= p.= p.Arg2Ter p.Arg2fs"
    Path("table.csv").write_text("\n".join(["hgvs_pro", *names.split()]))
    lines = run("mutants model table.csv --offset 4").out.splitlines()
    wanted = [*fitted.score_mutants(["R6K", "R6K,L7I", "L7I"]), 0, 0, np.nan, np.nan]
    np.testing.assert_allclose(np.genfromtxt(lines[1:], delimiter=",")[:, 1], wanted, rtol=1e-5)


def test_samples_are_fasta(run, fitted):
    run("sample model.zf -n 40 --seed 1 -o draws.fasta")
    draws = read_alignment("draws.fasta", alphabet="protein")
    assert (len(draws), len(draws[0])) == (40, 5)
    assert run("sample model.zf -n 40 --seed 1").out == Path("draws.fasta").read_text()
    assert all("--method sml" in run(f"sample {name}").err for name in ("model", "model.zf"))
    assert run("sample model.zf").out != run("sample model.zf").out


def test_a_model_of_a_table_is_refused(run):
    Potts(method="pseudolikelihood").fit(np.eye(3, dtype=int)).save("table.zf")
    assert "not a Potts model of sequences" in run("sample table.zf", status=1).err


def test_it_runs_as_a_module():
    command = [sys.executable, "-m", "zfree_fast", "--help"]
    assert "mutants" in subprocess.check_output(command, text=True)


@pytest.mark.skipif(sys.platform == "win32", reason="It has no /dev.")
@pytest.mark.parametrize("line", ["potts family.fasta -c", "sample model --seed 0 -o"])
def test_an_open_file_is_written_where_it_stands(run, fitted, line):
    run(line, "alone")
    with Path("log").open("wb", buffering=0) as file:
        file.write(b"before\n")
        run(line, f"/dev/fd/{file.fileno()}")
        file.write(b"after\n")
    assert Path("log").read_text() == f"before\n{Path('alone').read_text()}after\n"


@pytest.mark.parametrize(("flags", "l2"), [("", 200), ("--method sml", 0.3)])
def test_each_method_has_its_own_default_penalty(run, flags, l2):
    run(f"potts {flags} -o model --save saved -a -KLMRVEWIDF family.fasta")
    assert (load("saved").l2_, read_plmc("model").l2) == pytest.approx((l2, l2))


def test_given_weights_are_written_as_counts_of_neighbours(run):
    Path("weights").write_text("0.5\n0.25\n1\n0\n2\n1\n")
    run("potts -o model -w weights -m 99999999999 family.fasta")
    assert parts(Path("model"))["neighbours"] == (2, 4, 0, 0, 0.5, 1)


def test_a_whole_sequence_numbers_the_focus(run):
    run("potts -o model -f wild --sequence AAMRLGGEW family.fasta")
    assert read_plmc("model").positions_.tolist() == [3, 4, 5, 8, 9]

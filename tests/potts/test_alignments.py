"""Reading alignments, as tools and people write them."""

import gzip
import re

import numpy as np
import pytest
from Bio import AlignIO

from zfree_fast import Potts, read_alignment

ROWS = ["MK-LVE", "MRALIE", "-KAL-D"]
FASTA = ">one/5-11 a note\nMK-LVE\n>sp|P2|TWO\nMRALIE\n>three\n-KAL-D\n"
A2M = ">one/5-11\nMK-gsLVE.\n>sp|P2|TWO\nMRA..LIEk\n>three\n-KAp.L-D.\n"
STOCKHOLM = """# STOCKHOLM 1.0
#=GF ID example
one/5-11    MK-gs
sp|P2|TWO   MRA..
three       -KAp.

one/5-11    LVE.
sp|P2|TWO   LIEk
three       L-D.
//
"""
MARKED = STOCKHOLM.upper().replace("//", "#=GC RF xxx..xxx.\n//")


@pytest.fixture
def read(tmp_path):
    def run(text, name="family.fasta", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_alignment(tmp_path / name, **options)

    return run


CLEAN = {
    "plain": FASTA,
    "wrapped": FASTA.replace("L", "\nL"),
    "windows": "\ufeff" + FASTA.replace("\n", "\r\n"),
    "old mac": FASTA.replace("\n", "\r"),
    "blank lines": "\n\n" + FASTA.replace("\n", " \n\n"),
    "indented": FASTA.replace("\n", "\n  \t").replace("L", "\tL"),
    "comments": ";made today\n" + FASTA.replace("TWO", "TWO\n; reviewed"),
    "lower case": FASTA.lower(),
    "one in lower case": FASTA.replace("MRALIE", "mralie"),
    "masked": FASTA.replace("MRA", "Mra"),
    "stops": FASTA.replace("E\n", "E*\n").replace("D\n", "D*\n"),
    "one stop": FASTA.replace("D\n", "D*\n"),
    "dots": FASTA.replace("K-", "K.").replace("\n-KAL-", "\n.KAL."),
    "latin-1": FASTA.replace("note", "naïve").encode("latin-1"),
    "gzip": gzip.compress(FASTA.encode()),
    "a2m": A2M,
    "a3m": A2M.replace(".", ""),
    "hh-suite": "#6 1\n>ss_pred\nCCHHHC\n>ss_conf\n988999\n" + A2M.replace(".", "") + "\0",
    "stockholm": STOCKHOLM,
    "stockholm with tabs": STOCKHOLM.replace("   ", "\t").replace("\n", "\r\n"),
    "stockholm with RF": MARKED,
    "stockholm with notes": STOCKHOLM.replace("//", "#=GR three PP 99\n//"),
    "stockholm with stops": re.sub(r"(?m)([ED][.K]|xxx\.)$", r"\1*", MARKED),
}


@pytest.mark.parametrize("name", ["family.fasta", "family.a2m.gz"])
@pytest.mark.parametrize("kind", CLEAN)
def test_every_spelling_reads_alike(read, kind, name):
    if ".a2m" in name and kind in ("one in lower case", "masked"):
        with pytest.raises(ValueError, match=r"\(number \d\) has \d columns"):
            read(CLEAN[kind], name)  # its name says that these are insertions
        return
    alignment = read(CLEAN[kind], name)
    assert list(alignment) == alignment.sequences == ROWS
    assert [name.lower() for name in alignment.names] == ["one/5-11", "sp|p2|two", "three"]
    assert alignment.alphabet == "-ACDEFGHIKLMNPQRSTVWY"
    assert alignment.positions.tolist() == [1, 2, 3, 4, 5, 6]
    assert (kind == "plain") <= (not alignment.notes)


@pytest.mark.parametrize("text", [A2M, A2M.replace(".", ""), STOCKHOLM, MARKED])
def test_a_focus_counts_its_own_insertions(read, text):
    alignment = read(text, focus=0)
    assert alignment.sequences == ["MKLVE", "MRLIE", "-KL-D"]
    assert alignment.positions.tolist() == Potts().fit(alignment).positions_.tolist()
    assert alignment.positions.tolist() == [5, 6, 9, 10, 11]
    assert "Removed 4 inserted residue(s)" in str(alignment)
    assert "dropped the 1 column(s)" in str(alignment)


@pytest.mark.parametrize(("focus", "row"), [("one", 0), ("one/5-11", 0), ("P2", 1), (-1, 2)])
def test_ways_to_name_the_focus(read, focus, row):
    assert read(A2M, focus=focus).focus == row


def test_nucleotides(read):
    assert read(">a\nACGT-\n>b\nacgta\n").alphabet == "-ACGT"
    alignment = read(">a\nACGUU\n>b\nACGUT\n")
    assert (alignment.alphabet, alignment[1]) == ("-ACGU", "ACGUU")
    assert "changed 1 letter" in alignment.notes[0]
    assert Potts().fit(read(">a\nACGT\n", alphabet="protein")).fields_.shape == (4, 21)
    with pytest.warns(UserWarning, match="2 N, 1 Y"):
        assert read(">a\nACGUACGUN\n>b\nACGUACGYN\n")[1] == "ACGUACG--"


def test_ambiguous_letters_are_gaps_and_are_counted(read):
    with pytest.warns(UserWarning, match=r"3 ambiguous letter\(s\) in 2 .*: 2 X, 1 B") as caught:
        alignment = read(FASTA.replace("K-", "KX").replace("-KAL-", "XKALB"))
    assert caught[0].filename == __file__
    assert alignment.sequences == ROWS
    assert "3 ambiguous" in alignment.notes[0]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "family.fasta: The file is empty"),
        (" \n\n", {}, "empty"),
        (">a\n>b\n", {}, "sequences are empty"),
        ("one MKLVE\ntwo MRLIE\n", {}, "must be FASTA, A2M, A3M or Stockholm"),
        (FASTA.encode("utf-16"), {}, "as UTF-8 text"),
        (gzip.compress(FASTA.encode(), mtime=0)[:-9], {}, "cut short"),
        (FASTA.replace("MK-", "MK"), {}, r"'one/5-11' \(number 1\) has 5 columns"),
        (FASTA.replace("MRALIE\n", ""), {}, r"'sp\|P2\|TWO' \(number 2\) has 0 columns"),
        (FASTA.replace("MRA", "M7A"), {}, r"TWO' \(number 2\) has '7' at position 2"),
        (STOCKHOLM.replace("L-D", "LD"), {}, "'three' .* has 8 columns"),
        (STOCKHOLM * 2, {}, "several alignments"),
        (STOCKHOLM + "four MK", {}, "not valid Stockholm"),
        ("# STOCKHOLM 1.0\n//\n", {}, "no sequences"),
        (FASTA, {"focus": "four"}, "focus='four' is neither .* 'three'"),
        (FASTA, {"focus": 3}, "focus=3 is neither"),
        (">a\n--\n>b\nMK\n", {"focus": "a"}, "only gaps"),
    ],
)
def test_bad_files_name_the_cause(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_biopythons_alignments_fit_too(read, tmp_path):
    ours, theirs = read(FASTA), AlignIO.read(tmp_path / "family.fasta", "fasta")
    np.testing.assert_array_equal(Potts().fit(theirs).couplings_, Potts().fit(ours).couplings_)


@pytest.mark.parametrize(
    ("name", "text", "focus", "rows"),
    [
        ("a.a2m", ">a\nACDEF\n>b\n.CDE.\n", "a", ["ACDEF", "-CDE-"]),
        ("a.a2m", ">a\n.CDEF\n>b\nACDE.\n>c\nAC.EF\n", None, ["-CDEF", "ACDE-", "AC-EF"]),
        ("a.a2m", ">a\nmmDEFk\n>b\n--DE--\n>c\nm-DEFq\n", "a", ["DEF", "DE-", "DEF"]),
        ("a.a3m", ">q\nDEF\n>a\nDkE-\n\0>q\nDEF\n\0", 0, ["DEF", "DE-", "DEF"]),
        ("a.aln", "DEFK\r\nD-FK\r\n\r\n", None, ["DEFK", "D-FK"]),
        ("a.sto", "# STOCKHOLM 1.0\nq DE\nu EE\nu FE\n//\n", None, ["DE", "EE", "FE"]),
        ("a.sto", "# STOCKHOLM 1.0\nu DE\nu EE\nv FE\n\nu K\nu L\nv M\n", 2, ["DEK", "EEL", "FEM"]),
    ],
)
def test_other_programs_dialects(read, name, text, focus, rows):
    assert list(read(text, name, focus=focus)) == rows


def test_a_dot_may_be_the_alphabets_gap(read):
    alignment = read(">a\nACGU.\n>b\nA-GU.\n", alphabet=".ACGU")
    assert list(alignment) == ["ACGU.", "A.GU."]
    assert Potts(gaps="ignore").fit(alignment).alphabet_ == "ACGU"


def test_a_minus_strand_counts_down(read):
    assert read(">g/30-27\nAC-GU\n>b\nACCGU\n", focus="g").positions.tolist() == [30, 29, 28, 27]


def test_slices_keep_the_numbering_and_the_focus(read):
    alignment = read(A2M, focus=0)
    part = alignment[1:, [0, 2, 4]]
    assert (list(part), part.names) == (["MLE", "-LD"], alignment.names[1:])
    assert (part.focus, part.focus_sequence, part.places.tolist()) == (None, "MLE", [1, 2])
    assert alignment[::-1].focus == 2
    assert alignment[np.array([True, False, True]), 1:3].sequences == ["KL", "KL"]
    assert alignment[0, :2] == "MK"
    model = Potts().fit(part)
    assert (model.positions_.tolist(), model.focus_) == ([5, 9, 11], "MLE")


def test_filters(read):
    alignment = read(">a/11-15\nDEFKL\n>b\nD-FK-\n>c\n----L\n>d\nD-FKL\n", focus="a")
    kept = alignment.filter(min_coverage=0.5, max_gaps=0.5)
    assert (list(kept), kept.positions.tolist()) == (["DFKL", "DFK-", "DFKL"], [11, 13, 14, 15])
    assert kept.notes[-1] == "Filtered out 1 sequence(s) and 1 column(s)."
    assert alignment.filter() == alignment
    with pytest.raises(ValueError, match="max_gaps must be a share from 0 to 1, not 50"):
        alignment.filter(max_gaps=50)
    with pytest.raises(ValueError, match="leaves nothing"):
        alignment[1:].filter(min_coverage=1)


MATCH_COLUMNS = ">kinase/6-17\nKLVE-GHWY\n>kinase/30-38\nKIVEAGHWF\n"
PROTEIN = "MKLVA" + "SKLVEDPGHWYN" + "KLVEGHWY"  # The tail is a closer match, but is out of range.


@pytest.mark.parametrize("sequence", [PROTEIN, PROTEIN[5:17], PROTEIN.lower().replace("d", "\nd")])
def test_a_whole_sequence_numbers_a_focus_that_has_lost_residues(read, sequence):
    alignment = read(MATCH_COLUMNS, focus="kinase/6-17", sequence=sequence)
    assert alignment.positions.tolist() == [7, 8, 9, 10, 13, 14, 15, 16]


@pytest.mark.parametrize(
    ("focus", "sequence", "message"),
    [
        ("kinase/6-17", None, "has 8 residues, but its range has 12"),
        ("kinase", PROTEIN, "taken to be kinase/6-17, but it also names kinase/30-38"),
        ("kinase/6-17", PROTEIN.replace("DP", "PE"), "E10 could also lie later"),
    ],
)
def test_a_doubtful_focus_is_reported(read, focus, sequence, message):
    with pytest.warns(UserWarning, match=message):
        alignment = read(MATCH_COLUMNS, focus=focus, sequence=sequence)
    assert message in alignment.notes[-1]


@pytest.mark.parametrize("sequence", ["", "KLVEGHW", "KALAVAEAGAHAWAY"])
def test_another_proteins_sequence_is_refused(read, sequence):
    with pytest.raises(ValueError, match="does not hold the residues"):
        read(MATCH_COLUMNS, focus=0, sequence=sequence)


def test_a_whole_name_comes_before_a_part_of_one(read):
    assert read(">up|P1|LAC/2-3\nKL\n>LAC/1-2\nMK\n", focus="LAC").focus == 1

"""Debugging tools: probe environments, and checks of learning curves."""

from rlbook.diagnostics.curves.csv_curve import read_curve
from rlbook.diagnostics.curves.stored_bands import Band, Standing, band, bands
from rlbook.diagnostics.curves.symptoms import Finding, doctor
from rlbook.diagnostics.probes.diagnosis import diagnose
from rlbook.diagnostics.probes.probe import Probe
from rlbook.diagnostics.probes.report import Check, Diagnosis

__all__ = [
    "Band",
    "Check",
    "Diagnosis",
    "Finding",
    "Probe",
    "Standing",
    "band",
    "bands",
    "diagnose",
    "doctor",
    "read_curve",
]

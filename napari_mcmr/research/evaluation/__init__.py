"""The papers' figures of merit. Only here is a result held against a known answer."""

"""The verdicts of the scripts in bench/cuda, on made-up measurements."""

import unittest

import check_kernels
import check_work
import machine_code
import product_budgets
import time_tables
from cases import COPY, OURS, READ, SINTER, THEIRS, Case, Run
from modelled import Modelled, modelled
from work import Work


def timed(name, **seconds):
    return Case(name, [2, 3], 1, 0, {who: Run(None, time) for who, time in seconds.items()})


class Report(unittest.TestCase):
    def test_each_target_is_met_and_missed_at_its_limit(self):
        for name, peer, meeting, missing in [
            ("softmax", "copy", 0.91, 0.89),
            ("linear(x, w)", "cuBLAS", 0.98, 0.96),
            ("two-layer step, captured", "PyTorch", 10.1, 9.9),
        ]:
            self.assertEqual(time_tables.judge(timed(name, Sinter=1, **{peer: meeting}))[-1], "met")
            self.assertEqual(time_tables.judge(timed(name, Sinter=1, **{peer: missing}))[-1], "**missed**")

    def test_a_fused_case_is_held_against_the_other_side_and_shows_its_model(self):
        def fused(seconds):
            runs = {SINTER: Run(None, 1e-6), OURS: Run(None, 1e-6), THEIRS: Run(None, seconds)}
            return Case("gelu(linear(x, w, b)), captured", [64, 64, 64], 1, 0, runs)

        self.assertEqual([time_tables.judge(fused(time))[-1] for time in (1.6e-6, 1.4e-6)], ["met", "**missed**"])
        model = modelled(fused(1))[SINTER].microseconds
        self.assertIn(f"| 1.0 ({model:.1f}) |", time_tables.timed_report("A GPU", [fused(1)]))

    def test_the_worse_side_of_a_crossover_is_a_miss(self):
        case = timed("linear(x, w)", Sinter=1, **{OURS: 0.9, THEIRS: 1})
        self.assertEqual(time_tables.judge(case)[-1], "**missed**")

    def test_a_target_without_its_peer_is_not_met(self):
        self.assertEqual(time_tables.judge(timed("two-layer step, captured", Sinter=1))[-1], "not measured")

    def test_only_a_gpu_gives_times(self):
        cases = [timed("softmax", Sinter=123e-6, copy=100e-6)]
        self.assertIn("| 2 x 3 | 123.0 | 100.0 | 90% of a copy | 0.81 |", time_tables.timed_report("A GPU", cases))
        self.assertIn("0 met, 1 missed", time_tables.timed_report("A GPU", cases))
        self.assertIn("times mean nothing", time_tables.rehearsal_report(cases))
        self.assertNotIn("123", time_tables.rehearsal_report(cases))

    def test_results_that_differ_are_named(self):
        runs = {SINTER: Run(5, 0), "same": Run(5.0001, 0), "other": Run(5.01, 0), "unwritten": Run(float("nan"), 0)}
        self.assertEqual(len(Case("sum(a)", [1], 1, 0, runs).disagreements()), 2)


class Budgets(unittest.TestCase):
    case = Case("sum(a)", [128], 1, 512, {})
    ideal = dict(event="kernel", blocks=132, instructions=9, local_accesses=0, loads=1, load_bytes=512, store_bytes=0)
    ideal |= dict(load_sectors=16, distinct_load_sectors=16, store_sectors=0, distinct_store_sectors=0)
    ideal |= dict(estimate_ns=1000)

    def faults(self, *events, case=case):
        work = Work(list(events))
        works = {SINTER: work, COPY: Work([self.ideal])}
        return check_work.launch_faults(case, work) + check_work.judge_traffic(case, works)[1]

    def test_each_count_can_fail(self):
        self.assertEqual(self.faults(self.ideal), [])
        for worse in [
            dict(blocks=131),
            dict(distinct_load_sectors=17),
            dict(loads=2),
            dict(load_bytes=480),
            dict(load_sectors=32, load_bytes=1024, loads=2),
            dict(local_accesses=1),
            dict(estimate_ns=1101),
        ]:
            self.assertEqual(len(self.faults(self.ideal | worse)), 1, worse)
        for extra in ["wait", "gemm"]:
            self.assertEqual(len(self.faults(self.ideal, dict(event=extra))), 1, extra)

    def test_an_allowance_holds_only_for_its_shape(self):
        slow = self.ideal | dict(estimate_ns=1500, blocks=529)
        self.assertEqual(self.faults(slow, case=Case("sum<0>(a)", [1024, 1024], 1, 512, {})), [])
        self.assertEqual(len(self.faults(slow, case=Case("sum<0>(a)", [4096, 1024], 1, 512, {}))), 2)

    def test_a_division_and_a_spill_are_found(self):
        ptx = ".entry a(\n) {\n div.u32 x;\n}\n.visible .func  (.param .b32 r) b(\n) {\n rem.s64 x;\n}"
        self.assertEqual(check_kernels.dividing_functions(ptx), ["b"])
        log = "Function properties for {}\n    8 bytes stack frame, {} bytes spill stores\n"
        self.assertEqual(check_kernels.SPILL.findall(log.format("a", 0) + log.format("b", 40)), [("b", "40")])


class ProductBudgets(unittest.TestCase):
    def kernel(self, nanoseconds, **changes):
        return Work([Budgets.ideal | dict(estimate_ns=nanoseconds, distinct_load_sectors=1 << 15) | changes])

    def test_our_kernel_is_held_to_what_it_replaces(self):
        theirs = Work([dict(event="gemm"), *self.kernel(1500).events])
        for nanoseconds, faults in [(4400, 0), (4600, 1)]:
            works = {SINTER: self.kernel(nanoseconds), THEIRS: theirs}
            self.assertEqual(len(product_budgets.side_faults(works)), faults)

    def test_few_rows_are_held_to_a_read(self):
        peers = {THEIRS: Work([dict(event="gemm")]), READ: self.kernel(10000)}
        for work, faults in [(self.kernel(12900), 0), (self.kernel(13100), 1), (self.kernel(10000, loads=2), 1)]:
            self.assertEqual(len(product_budgets.side_faults({SINTER: work} | peers)), faults)

    def test_a_figure_may_not_move_from_its_record(self):
        recorded = {SINTER: Modelled(1, 2)}
        self.assertEqual(product_budgets.drift_faults({SINTER: Modelled(1, 2.05)}, recorded), [])
        for found in [{SINTER: Modelled(2, 2)}, {SINTER: Modelled(1, 2.1)}, {OURS: Modelled(1, 2)}]:
            self.assertEqual(len(product_budgets.drift_faults(found, recorded)), 1)


class LoadsInFlight(unittest.TestCase):
    first = "LDG.E.128 R4, desc[UR4][R2.64]"
    second = "@!P0 LDG.E.128 R8, desc[UR4][R2.64+0x200]"

    def loads(self, *instructions):
        sass = "".join(f"  /*{16 * i:04x}*/  {text} ;  /* 0x0f */\n" for i, text in enumerate(instructions))
        return machine_code.loads_in_flight(sass, "LDG.E.128")

    def test_unrelated_work_does_not_wait(self):
        self.assertEqual(self.loads(self.first, "FADD R12, R13, R3", "LDG.E R14, desc[UR4][R2.64]", self.second), 2)

    def test_a_reader_of_any_lane_waits(self):
        for reader in ["FADD R12, R7, R3", "STG.E desc[UR4][R2.64], R4", "FSETP.GT.AND P0, PT, R5, RZ, PT"]:
            self.assertEqual(self.loads(self.first, reader, self.second), 1, reader)


if __name__ == "__main__":
    unittest.main()

package suite;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static suite.Support.assertIllegal;
import static suite.Support.assertReports;
import static suite.Support.direct;
import static suite.Support.floats;
import static suite.Support.gaussian;
import static suite.Support.sgd;
import static suite.Support.vector;

import java.nio.FloatBuffer;
import org.junit.jupiter.api.Test;
import org.liboptim.DType;
import org.liboptim.Optimizer;
import org.liboptim.SlotInfo;
import org.liboptim.SlotInfo.Owner;
import org.liboptim.State;
import org.liboptim.Tensor;

class StateTest {
  private static final String MOMENTUM = "momentum_buffer";

  private static SlotInfo slot(Optimizer optimizer, String name) {
    return optimizer.state().slots(0).stream()
        .filter(slot -> slot.name().equals(name))
        .findAny()
        .orElseThrow();
  }

  @Test
  void slotsDescribeTheFormThatTheOptionsCallFor() {
    try (Optimizer optimizer =
        Optimizer.builder("adam")
            .option("state_bits", 8)
            .parameter("w", Tensor.of(new short[4096], DType.BF16))
            .build()) {
      assertReports(
          "owner=NONE, dtype=F64, layout=SCALAR, bytes=8, needed=true, ready=false",
          slot(optimizer, "step"));
      optimizer.step(gaussian(4096, 1));
      assertReports(
          "owner=LIBRARY, dtype=U8, layout=PACKED, bytes=4352, needed=true, ready=true",
          slot(optimizer, "exp_avg"));
      assertReports("accumulates=false, saved=true", slot(optimizer, "exp_avg"));
      assertEquals(DType.I16, slot(optimizer, "residual").dtype());
      assertReports(
          "layout=ELEMENTS, bytes=16384, needed=false, ready=false, accumulates=true, saved=false",
          slot(optimizer, "grad_sum"));
    }
  }

  @Test
  void stateMovesBetweenTheLibraryAndABuffer() {
    FloatBuffer ours = direct(0);
    try (Optimizer optimizer = sgd().option("momentum", 0.5).parameter("w", vector(0)).build()) {
      State state = optimizer.state();
      optimizer.step(floats(8));
      state.move(0, MOMENTUM, Tensor.of(ours));
      assertEquals(Owner.CALLER, slot(optimizer, MOMENTUM).owner());
      optimizer.step(floats(1));
      assertEquals(5, ours.get(0));

      state.move(0, MOMENTUM, Tensor.NONE);
      optimizer.step(floats(1));
      float[] held = {0};
      state.read(0, MOMENTUM, Tensor.of(held));
      assertArrayEquals(floats(5, 3.5f), floats(ours.get(0), held[0]));

      state.bind(0, MOMENTUM, Tensor.of(ours));
      optimizer.step(floats(2));
      assertEquals(4.5, ours.get(0));
      assertIllegal("direct buffer", () -> state.bind(0, MOMENTUM, vector(0)));
      assertIllegal("direct buffer", () -> state.move(0, MOMENTUM, vector(0)));
    }
  }

  @Test
  void writtenStateIsCopiedToWhereverTheSlotLives() {
    float[] weight = {0};
    FloatBuffer ours = direct(0);
    try (Optimizer optimizer =
        sgd().option("momentum", 0.5).parameter("w", Tensor.of(weight)).build()) {
      State state = optimizer.state();
      state.write(0, "step", Tensor.of(new double[] {1}));
      state.write(0, MOMENTUM, vector(8));
      optimizer.step(floats(1));
      state.move(0, MOMENTUM, Tensor.of(ours));
      state.write(0, MOMENTUM, vector(3));
      assertArrayEquals(floats(-5, 3), floats(weight[0], ours.get(0)));
    }
  }

  @Test
  void aHalfPrecisionWeightKeepsItsMaster() {
    short[] weight = {0};
    float[] master = {1 + 0x1p-20f};
    try (Optimizer optimizer = sgd(Tensor.of(weight, DType.BF16))) {
      optimizer.state().writeMaster(0, Tensor.of(master));
      optimizer.step(floats(0x1p-22f));
      optimizer.state().readMaster(0, Tensor.of(master));
    }
    assertEquals(0x3f80, weight[0]);
    assertEquals(1 + 0x3p-22f, master[0]);
  }
}

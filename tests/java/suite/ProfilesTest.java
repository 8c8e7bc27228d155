package suite;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static suite.Support.assertContains;
import static suite.Support.assertRefused;
import static suite.Support.assertReports;
import static suite.Support.gaussian;

import java.time.Duration;
import java.util.Optional;
import java.util.OptionalInt;
import org.junit.jupiter.api.Test;
import org.liboptim.DType;
import org.liboptim.Governor;
import org.liboptim.Optimizer;
import org.liboptim.Profile;
import org.liboptim.Tensor;

class ProfilesTest {
  private static final int COUNT = 6400;

  private static Optimizer adam() {
    return Optimizer.builder("adam").parameter("w", Tensor.of(new float[COUNT])).build();
  }

  @Test
  void aProfileSetsOptionsAndAdvisesOnTheRest() {
    try (Optimizer optimizer = adam()) {
      Profile gpu = optimizer.profiles().useGpu(1 << 20, 75, 0);
      assertEquals(Optional.of(DType.F16), gpu.weightDtype());
      assertEquals("dynamic", gpu.options().get("loss_scale"));
      assertEquals(14 * COUNT + 8, gpu.totalBytes());
      assertTrue(gpu.gradDtype().isEmpty() && gpu.threads().isEmpty());

      Profile phone = optimizer.profiles().useMobile(1 << 20, 8, Duration.ofMillis(5));
      assertEquals(8, optimizer.options().getLong("state_bits"));
      assertEquals(Optional.of(DType.Q8), phone.gradDtype());
      assertEquals(OptionalInt.of(7), phone.threads());
      assertEquals(Optional.of(Duration.ofMillis(4)), phone.slice());
      assertContains(phone.toString(), "state_bits=8");
    }
  }

  @Test
  void frozenWeightsAloneCanBeTooMuch() {
    try (Optimizer optimizer = adam()) {
      optimizer.declareFrozen(new int[] {0}, 400);
      assertRefused("26000 are needed", () -> optimizer.profiles().useEdge(25999, 1, 8));
    }
  }

  @Test
  void theGovernorNarrowsOverItsBudget() {
    try (Optimizer optimizer = adam()) {
      optimizer.profiles().useEdge(1 << 20, 2, 16);
      Governor governor = optimizer.governor();
      for (int step = 0; step < 8; step++) {
        governor.report(1.9);
        optimizer.step(gaussian(COUNT, step));
      }
      assertReports("bits=8, gradDtype=Q8, watts=1.9, estimated=false", governor.power());
      assertEquals(20 * COUNT, governor.power().bytesMoved());
      governor.endReadings();
      optimizer.options().set("watts_per_byte", 1e-8);
      optimizer.step(gaussian(COUNT, 0));
      assertTrue(governor.power().estimated());
    }
  }
}

package suite;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static suite.Support.assertFails;
import static suite.Support.assertIllegal;
import static suite.Support.assertRefused;
import static suite.Support.assertReports;
import static suite.Support.sgd;
import static suite.Support.vector;

import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.liboptim.DType;
import org.liboptim.Info;
import org.liboptim.Liboptim;
import org.liboptim.MemoryPlan;
import org.liboptim.OptimException;
import org.liboptim.Optimizer;
import org.liboptim.OptionInfo;
import org.liboptim.Options;
import org.liboptim.Tensor;

class OptionsTest {
  @Test
  void valuesOfEveryTypeComeBack() {
    try (Optimizer optimizer = sgd(vector(0))) {
      Options options = optimizer.options();
      options.set("lr", 0.25f).set("maximize", true).set("state_bits", 8).set("max_grad_norm", 2);
      options.set("accumulation_mode", "sum");
      assertEquals(
          List.of(0.25, true, 8L, 2.0, "sum"),
          Stream.of("lr", "maximize", "state_bits", "max_grad_norm", "accumulation_mode")
              .map(options::get)
              .toList());
      assertNull(options.set("max_grad_norm", null).get("max_grad_norm"));
      assertRefused("lr is now a float", () -> options.getLong("lr"));
    }
  }

  @Test
  void aGroupsOwnOptionsWinWhateverTheOrder() {
    try (Optimizer optimizer =
        sgd()
            .group(Map.of("lr", 3))
            .parameter("a", vector(0))
            .group(Map.of())
            .option("lr", 2)
            .build()) {
      assertEquals(2, optimizer.groupCount());
      assertEquals(3, optimizer.options(0).getDouble("lr"));
      assertEquals(2, optimizer.options(1).getDouble("lr"));
      assertThrows(IndexOutOfBoundsException.class, () -> optimizer.options(-1));
    }
  }

  @Test
  void mistakesAreNamed() {
    assertRefused("adamx", () -> Optimizer.builder("adamx").build());
    assertRefused("learning_rate", () -> sgd().option("learning_rate", 1).build());
    assertRefused("lr", () -> sgd().option("lr", -1).build());
    assertFails(OptimException.class, "nesterov", () -> sgd().option("nesterov", true).build());
    assertIllegal("lr cannot be a java.lang.Character", () -> sgd().option("lr", 'x').build());
  }

  @Test
  void everyListedOptionStartsAtItsDefault() {
    assertTrue(Liboptim.rules().containsAll(List.of("sgd", "adam", "adamw", "rmsprop")));
    for (String rule : Liboptim.rules()) {
      try (Optimizer optimizer = Optimizer.builder(rule).build()) {
        for (OptionInfo option : Liboptim.options(rule)) {
          assertEquals(option.defaultValue(), optimizer.options().get(option.key()), option.key());
        }
      }
    }
    OptionInfo beta =
        Liboptim.options("adam").stream()
            .filter(o -> o.key().equals("beta1"))
            .findAny()
            .orElseThrow();
    assertReports("accepts=a number in [0, 1), type=class java.lang.Double", beta);
    assertReports("defaultValue=0.9, min=0.0, max=1.0", beta);
    assertReports("perGroup=true, saved=true, keptOnLoad=false", beta);
  }

  @Test
  void theThreadCountCanBeSet() {
    Info before = Liboptim.info();
    assertTrue(before.availableKernels().contains(before.kernels()));
    Liboptim.setNumThreads(3);
    assertEquals(3, Liboptim.info().numThreads());
    Liboptim.setNumThreads(before.numThreads());
    assertRefused("0", () -> Liboptim.setNumThreads(0));
  }

  @Test
  void sixtyFourBitValuesSurvive() {
    long elements = (1L << 33) + 1;
    try (Optimizer optimizer =
        Optimizer.builder("adam").parameter("w", Tensor.placeholder(DType.F32, elements)).build()) {
      assertEquals(
          Long.MAX_VALUE - 1, optimizer.options().set("seed", Long.MAX_VALUE - 1).get("seed"));
      assertEquals(List.of(elements), optimizer.parameters().get(0).shape());
      assertEquals(elements, optimizer.parameters().get(0).elements());
      long total = 16 * elements + 8;
      MemoryPlan plan = optimizer.planMemory();
      assertEquals(4 * elements, plan.weightBytes());
      assertEquals(4 * elements, plan.gradBytes());
      assertEquals(8 * elements + 8, plan.stateBytes());
      assertEquals(8 * elements + 8, plan.residentBytes());
      assertEquals(total, plan.totalBytes());
      assertEquals(Long.MAX_VALUE - total, optimizer.planHeadroom(Long.MAX_VALUE, 1));
    }
    assertEquals(68L << 34, DType.Q8.bytes(1L << 40));
  }

  @Test
  void stringsCrossAsUnicodeAndAreNeverCutShort() {
    String name = "größe 重み 🦀";
    try (Optimizer optimizer = sgd().parameter(name, vector(0)).build()) {
      assertEquals(name, optimizer.parameters().get(0).name());
      assertRefused(name, () -> optimizer.step(vector(1, 2)));
      assertIllegal("NUL", () -> optimizer.options().set("lr\0x", 1));
      assertIllegal("NUL", () -> optimizer.addParameter(0, "a\0b", vector(0)));
      assertIllegal("surrogate", () -> optimizer.addParameter(0, "\ud83e", vector(0)));
      assertThrows(NullPointerException.class, () -> optimizer.options().get(null));
    }
  }
}

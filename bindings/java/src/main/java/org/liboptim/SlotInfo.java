package org.liboptim;

/**
 * A slot of one parameter's state, in the form that the present options call for.
 *
 * @param name "step", a moment's name in torch.optim, "residual", "grad_sum" or "grad_count"
 * @param owner who holds its memory now
 * @param dtype the dtype of that form
 * @param layout its layout
 * @param bytes its size
 * @param needed whether the next step uses it
 * @param ready whether it exists, and in that form
 * @param accumulates whether it belongs to the window
 */
public record SlotInfo(
    String name,
    Owner owner,
    DType dtype,
    Layout layout,
    long bytes,
    boolean needed,
    boolean ready,
    boolean accumulates) {

  /** Who holds a slot's memory, in the order of the C API's constants. */
  public enum Owner {
    /** It has none yet. */
    NONE,
    /** The library allocated it. */
    LIBRARY,
    /** It came through {@link State#bind} or {@link State#move}. */
    CALLER
  }

  /** The shape of a slot, in the order of the C API's constants. */
  public enum Layout {
    /** One element. */
    SCALAR,
    /** The parameter's shape, with any strides. */
    ELEMENTS,
    /** Contiguous {@link DType#U8}, at a multiple of 4. */
    PACKED
  }

  static SlotInfo of(optim_optimizer optimizer, int parameter, int slot) {
    try (optim_slot_info info = new optim_slot_info()) {
      Native.optim_get_slot(optimizer, parameter, slot, info);
      return new SlotInfo(
          info.getName(),
          Owner.values()[info.getOwner()],
          DType.of(info.getDtype()),
          Layout.values()[info.getLayout()],
          info.getBytes(),
          info.getNeeded() != 0,
          info.getReady() != 0,
          info.getAccumulates() != 0);
    }
  }
}

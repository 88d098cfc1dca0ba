package quorlock;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;

/** The engine, which is written in Rust and comes in the jar. */
final class Native {
  static {
    String host =
        (System.getProperty("os.name") + "-" + System.getProperty("os.arch")).replace(" ", "");
    try (InputStream library = Native.class.getResourceAsStream("native/" + host)) {
      if (library == null) {
        throw new UnsatisfiedLinkError(
            "this quorlock.jar has no library for " + host + "; build it on such a host");
      }
      // A folder, since only its owner may enter that.
      Path file = Files.createTempDirectory("quorlock").resolve(System.mapLibraryName("quorlock"));
      try {
        Files.copy(library, file);
        System.load(file.toAbsolutePath().toString());
      } finally {
        Files.deleteIfExists(file);
        Files.delete(file.getParent());
      }
    } catch (IOException cause) {
      throw new UncheckedIOException("cannot unpack quorlock's library to java.io.tmpdir", cause);
    }
  }

  private Native() {}

  static native long newId();

  static native void start(long call, String name, Object[] args);

  /** The outcome, or null if the call goes on. Only then will {@link #nextFinished} name it. */
  static native Object[] startAndWaitBriefly(long call, String name, Object[] args);

  static native Object[] take(long call);

  /** Waits for any call to finish. */
  static native long nextFinished();

  static native void cancel(long call);

  static native Object[] ask(String name, Object[] args);
}

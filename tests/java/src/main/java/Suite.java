import io.github.classgraph.ClassGraph;
import io.github.classgraph.ScanResult;
import java.io.PrintStream;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.beam.sdk.testing.UsesExternalService;
import org.apache.beam.sdk.testing.UsesSdkHarnessEnvironment;
import org.apache.beam.sdk.testing.ValidatesRunner;
import org.junit.Test;
import org.junit.experimental.categories.Category;
import org.junit.runner.JUnitCore;
import org.junit.runner.Request;
import org.junit.runner.Result;

/**
 * Runs the ValidatesRunner tests whose names match a pattern, and prints a line for each. Unlike
 * Surefire, it gives each test a deadline, so that one that hangs does not hide the rest.
 */
public final class Suite {
  private static final int DEADLINE_SECONDS = 90;
  /** Most of a test's time is the client's wait between two polls. */
  private static final int CLASSES_AT_ONCE = 6;

  /** These need a server besides the runner, or test Beam's own container image. */
  private static final List<Class<?>> SKIPPED = List.of(UsesExternalService.class, UsesSdkHarnessEnvironment.class);

  private record Outcome(String kind, String detail) {}

  public static void main(String[] args) throws Exception {
    Pattern wanted = Pattern.compile(args[0]);
    PrintStream report = System.out;
    System.setOut(System.err);
    Map<String, Integer> counts = new ConcurrentSkipListMap<>();
    ForkJoinPool pool = new ForkJoinPool(CLASSES_AT_ONCE);
    for (Class<?> type : testClasses()) {
      // The tests of one class may share static state.
      pool.execute(
          () -> {
            for (Method test : type.getMethods()) {
              String name = type.getName().replace("org.apache.beam.sdk.", "") + "." + test.getName();
              if (isIn(ValidatesRunner.class, type, test) && wanted.matcher(name).find()) {
                Outcome outcome = run(type, test);
                counts.merge(outcome.kind, 1, Integer::sum);
                report.println(String.join("\t", outcome.kind, name, outcome.detail));
              }
            }
          });
    }
    pool.shutdown();
    pool.awaitTermination(1, TimeUnit.DAYS);
    int passed = counts.getOrDefault("passed", 0);
    int failed = counts.getOrDefault("failed", 0);
    report.printf("%d passed, %d failed, %d skipped%n", passed, failed, counts.getOrDefault("skipped", 0));
    System.exit(passed > 0 && failed == 0 ? 0 : 1);
  }

  private static List<Class<?>> testClasses() {
    ClassGraph graph = new ClassGraph().enableAllInfo().acceptJars("beam-sdks-java-core-*-tests.jar");
    try (ScanResult scan = graph.scan()) {
      // Others need libraries that are not here.
      return scan.getClassesWithMethodAnnotation(Test.class)
          .filter(type -> !type.isAbstract())
          .filter(type -> type.hasAnnotation(Category.class) || type.hasMethodAnnotation(Category.class))
          .loadClasses();
    }
  }

  private static boolean isIn(Class<?> wanted, Class<?> type, Method test) {
    return test.isAnnotationPresent(Test.class)
        && Stream.of(type.getAnnotation(Category.class), test.getAnnotation(Category.class))
            .flatMap(category -> category == null ? Stream.empty() : Arrays.stream(category.value()))
            .anyMatch(wanted::isAssignableFrom);
  }

  private static Outcome run(Class<?> type, Method test) {
    if (SKIPPED.stream().anyMatch(category -> isIn(category, type, test))) {
      return new Outcome("skipped", "");
    }
    FutureTask<Result> task = new FutureTask<>(() -> new JUnitCore().run(Request.method(type, test.getName())));
    new Thread(task).start();
    try {
      Result result = task.get(DEADLINE_SECONDS, TimeUnit.SECONDS);
      if (!result.wasSuccessful()) {
        return failure(result.getFailures().get(0).getException());
      }
      return new Outcome(result.getRunCount() > result.getAssumptionFailureCount() ? "passed" : "skipped", "");
    } catch (TimeoutException | InterruptedException | ExecutionException error) {
      task.cancel(true);
      return failure(error);
    }
  }

  private static Outcome failure(Throwable error) {
    String text = error.toString().replaceAll("\\s+", " ");
    return new Outcome("failed", text.substring(0, Math.min(text.length(), 1000)));
  }
}

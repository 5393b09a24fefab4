import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.Arrays;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;

/**
 * Tools EXIT_CLASS runs Kafka's command-line tools, one for each line of its input: a main class and
 * its arguments, separated by spaces. It ends a tool's output with the exit status and a NUL.
 * EXIT_CLASS is the class through which the tools exit, which has moved between releases.
 */
public final class Tools {
  private static final LinkedBlockingQueue<Object> STATUSES = new LinkedBlockingQueue<>();

  private Tools() {}

  public static void main(String[] args) throws Exception {
    Class<?> procedure = Class.forName(args[0] + "$Procedure");
    Object exit = Proxy.newProxyInstance(procedure.getClassLoader(), new Class<?>[] {procedure}, (self, method, arguments) -> {
      STATUSES.add(arguments[0]);
      new CountDownLatch(1).await(); // No tool expects an exit to return.
      return null;
    });
    Class.forName(args[0]).getMethod("setExitProcedure", procedure).invoke(null, exit);
    System.setErr(System.out);

    var input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split(" ");
      new Thread(() -> run(words[0], Arrays.copyOfRange(words, 1, words.length))).start();
      System.out.print("\nexit " + STATUSES.take() + "\0");
      System.out.flush();
    }
  }

  private static void run(String mainClass, String[] args) {
    try {
      Class.forName(mainClass).getMethod("main", String[].class).invoke(null, (Object) args);
      STATUSES.add(0);
    } catch (ReflectiveOperationException e) {
      System.out.println(e instanceof InvocationTargetException ? e.getCause() : e);
      STATUSES.add(1);
    }
  }
}
